muster_library(cluster core_share.cpp host_list.cpp rank_environment.cpp)
