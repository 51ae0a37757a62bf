muster_test(discovery_test SOURCES discovery_test.cpp LIBRARIES muster::discovery)

add_executable(world_report world_report.cpp)
target_link_libraries(world_report PRIVATE muster::runtime)
muster_uses_torch(world_report)

if(TARGET muster_open_mpi)
  add_executable(mpi_program mpi_program.cpp)
  target_link_libraries(mpi_program PRIVATE muster::runtime muster_open_mpi)
  muster_uses_torch(mpi_program)
endif()
