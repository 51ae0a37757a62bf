#include "cluster/backstop.h"

#include <cstdint>
#include <ctime>
#include <fstream>
#include <string>

namespace muster::cluster {
namespace {

/// By how much a time namespace has set this process's clock ahead of the host's.
std::chrono::nanoseconds own_offset() {
  std::ifstream offsets("/proc/self/timens_offsets");
  std::string clock;
  for (std::int64_t seconds = 0, nanoseconds = 0; offsets >> clock >> seconds >> nanoseconds;) {
    if (clock == "boottime") return std::chrono::seconds(seconds) + std::chrono::nanoseconds(nanoseconds);
  }
  return {};
}

}  // namespace

std::chrono::nanoseconds time_since_boot() {
  static const std::chrono::nanoseconds offset = own_offset();
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec) - offset;
}

}  // namespace muster::cluster
