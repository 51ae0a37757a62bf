muster_ranks_test(optim_test SOURCES optimizers_test.cpp precision_test.cpp WORLDS 1-auto 3-shm 3-gloo)
