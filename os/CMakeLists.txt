muster_library(os file_descriptor.cpp)
