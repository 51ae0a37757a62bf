muster_test(cluster_test SOURCES host_list_test.cpp link_codec_test.cpp rank_environment_test.cpp LIBRARIES muster::cluster)
