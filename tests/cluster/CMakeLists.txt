muster_test(cluster_test SHARDS 4
  SOURCES allocation_end_test.cpp
    core_share_test.cpp host_list_test.cpp link_codec_test.cpp rank_environment_test.cpp
  LIBRARIES muster::cluster muster::os)
