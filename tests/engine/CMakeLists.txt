muster_ranks_test(engine_test
  SOURCES batch_test.cpp events_test.cpp handlers_test.cpp metrics_test.cpp resume_test.cpp schedule_test.cpp
    trainer_test.cpp
  WORLDS 1-auto 2-shm 3-shm 3-gloo)
add_test(NAME engine_test.metrics.8-shm
  COMMAND muster -np 8 $<TARGET_FILE:engine_test> --gtest_brief=1 --gtest_filter=Metrics.* shm)
set_tests_properties(engine_test.metrics.8-shm PROPERTIES TIMEOUT 300)

add_executable(engine_figures figures.cpp)
target_link_libraries(engine_figures PRIVATE muster::runtime)
muster_uses_torch(engine_figures)
