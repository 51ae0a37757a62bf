add_library(simulation STATIC simulation.cpp)
target_link_libraries(simulation PUBLIC muster::launcher)

muster_test(supervisor_test
  SOURCES recovery_test.cpp simulation_test.cpp supervisor_test.cpp watch_test.cpp
  LIBRARIES simulation)

add_executable(supervisor_scaling scaling.cpp)
target_link_libraries(supervisor_scaling PRIVATE simulation)
