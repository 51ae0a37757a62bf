muster_library(os at_exit.cpp exit_status.cpp file_descriptor.cpp host.cpp pipe.cpp process.cpp signals.cpp subreaper.cpp tcp.cpp)
