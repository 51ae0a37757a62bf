muster_test(cluster_test SOURCES rank_environment_test.cpp LIBRARIES muster::cluster)
