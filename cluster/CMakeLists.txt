muster_library(cluster core_share.cpp host_list.cpp network_choice.cpp rank_environment.cpp spelling.cpp vitals.cpp
  vital_signs.cpp)
