muster_test(agent_test SHARDS 7
  SOURCES driven_agent.cpp lease_test.cpp rank_link_test.cpp signs_test.cpp standby_test.cpp
  LIBRARIES muster::launcher)
target_compile_definitions(agent_test PRIVATE
  MUSTER_PROGRAM="$<TARGET_FILE:muster>" PROBE_FOLDER="$<TARGET_FILE_DIR:rank_probe>")
add_dependencies(agent_test muster rank_probe)
