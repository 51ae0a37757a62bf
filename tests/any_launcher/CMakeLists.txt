add_executable(world_report world_report.cpp)
target_link_libraries(world_report PRIVATE muster::runtime)
muster_uses_torch(world_report)
