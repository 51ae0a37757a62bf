muster_library(cluster link_codec.cpp rank_environment.cpp)
