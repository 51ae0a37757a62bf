muster_library(os
  at_exit.cpp awake_clock.cpp command.cpp companion.cpp exit_status.cpp file_descriptor.cpp host.cpp
  local_socket.cpp pipe.cpp process.cpp process_tree.cpp signals.cpp subreaper.cpp tcp.cpp)
target_link_libraries(muster_os PRIVATE Threads::Threads)
