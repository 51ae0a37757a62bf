muster_library(cluster host_list.cpp rank_environment.cpp)
