find_package(cxxopts REQUIRED)
find_path(ASIO_INCLUDE_DIR asio.hpp REQUIRED)

muster_library(launcher
  agent/agent.cpp
  agent/output_relay.cpp
  agent/port_reservation.cpp
  agent/rank_launcher.cpp
  agent/rank_processes.cpp
  agent/worker.cpp
  console/console.cpp
  console/last_words.cpp
  console/line_merger.cpp
  console/standard_input.cpp
  io/event_loop.cpp
  io/link.cpp
  io/outlet.cpp
  io/side_thread.cpp
  plan/command_line.cpp
  plan/plan.cpp
  plan/spelling.cpp
  spawn/local_agent.cpp
  supervisor/failure.cpp
  supervisor/job.cpp
  supervisor/supervisor.cpp)
target_include_directories(muster_launcher SYSTEM PRIVATE "${ASIO_INCLUDE_DIR}")
# With std::regex, cxxopts takes far longer to compile, and compiles its patterns at every start.
target_compile_definitions(muster_launcher PRIVATE CXXOPTS_NO_REGEX)
target_link_libraries(muster_launcher PUBLIC muster::cluster muster::os PRIVATE cxxopts::cxxopts Threads::Threads)

add_executable(muster main.cpp)
target_include_directories(muster PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(muster PRIVATE MUSTER_VERSION="${PROJECT_VERSION}")
target_link_libraries(muster PRIVATE muster::launcher)
