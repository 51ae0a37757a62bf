muster_library(hardware discover.cpp)
target_link_libraries(muster_hardware PUBLIC muster::cluster)
