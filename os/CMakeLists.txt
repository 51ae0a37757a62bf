muster_library(os
  at_exit.cpp command.cpp companion.cpp exit_status.cpp file_descriptor.cpp host.cpp pipe.cpp process.cpp signals.cpp
  subreaper.cpp tcp.cpp)
target_link_libraries(muster_os PRIVATE Threads::Threads)
