muster_ranks_test(communicator_test SOURCES communicator_test.cpp
  WORLDS 1-auto 2-shm 3-shm 5-shm 3-gloo 3-mpi 3-nccl_stand_in)

add_executable(collective_scenario scenario.cpp)
target_link_libraries(collective_scenario PRIVATE muster::runtime)
muster_uses_torch(collective_scenario)
