muster_test(backtrace_test SHARDS 4 SOURCES backtrace_test.cpp LIBRARIES muster::signs)
target_compile_options(backtrace_test PRIVATE -g -O0)

muster_ranks_test(vitals_test SOURCES vitals_test.cpp WORLDS 1-auto 2-shm 2-gloo)

add_executable(troubled_run troubled_run.cpp)
target_link_libraries(troubled_run PRIVATE muster::runtime)
muster_uses_torch(troubled_run)
