muster_test(config_test SOURCES config_test.cpp LIBRARIES muster::config)

add_executable(train_probe train_probe.cpp)
target_link_libraries(train_probe PRIVATE muster::trainer)
muster_uses_torch(train_probe)
