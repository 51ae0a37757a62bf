find_path(ASIO_INCLUDE_DIR asio.hpp REQUIRED)

add_subdirectory(hardware)
add_subdirectory(plan)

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
  spawn/local_agent.cpp
  supervisor/failure.cpp
  supervisor/job.cpp
  supervisor/supervisor.cpp)
target_include_directories(muster_launcher SYSTEM PRIVATE "${ASIO_INCLUDE_DIR}")
target_link_libraries(muster_launcher PUBLIC muster::hardware muster::os muster::plan PRIVATE Threads::Threads)

add_executable(muster main.cpp)
target_include_directories(muster PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(muster PRIVATE MUSTER_VERSION="${PROJECT_VERSION}")
target_link_libraries(muster PRIVATE muster::launcher)
