muster_ranks_test(optim_test
  SOURCES optimizers_test.cpp precision_test.cpp trainer_test.cpp
  WORLDS 1-auto 3-shm)

add_executable(oracle_runs oracle_runs.cpp)
target_link_libraries(oracle_runs PRIVATE muster::runtime)
muster_uses_torch(oracle_runs)
