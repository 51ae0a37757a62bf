add_subdirectory(plan)

muster_test(launcher_test
  SOURCES console_test.cpp job_variables_test.cpp link_test.cpp route_finder_test.cpp supervisor_simulation_test.cpp supervisor_test.cpp
  LIBRARIES muster::launcher)
