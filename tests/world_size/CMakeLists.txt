add_executable(size_probe size_probe.cpp)
target_link_libraries(size_probe PRIVATE muster::runtime)
muster_uses_torch(size_probe)
