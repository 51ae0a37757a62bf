muster_library(cluster rank_environment.cpp)
