muster_test(cluster_test SOURCES link_codec_test.cpp rank_environment_test.cpp LIBRARIES muster::cluster)
