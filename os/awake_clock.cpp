#include "os/awake_clock.h"

#include <mutex>
#include <thread>
#include <utility>

#include "os/service_thread.h"

namespace muster::os {
namespace {

constexpr std::chrono::milliseconds kLookInterval{200};
/// Any longer between two looks, and the process has been stopped.
constexpr std::chrono::seconds kLongestGap{1};

AwakeClock::time_point look() {
  static std::mutex mutex;
  static AwakeClock::time_point last_look = std::chrono::steady_clock::now();
  static AwakeClock::duration stopped{};
  const std::scoped_lock lock(mutex);
  const AwakeClock::time_point now = std::chrono::steady_clock::now();
  if (const auto gap = now - std::exchange(last_look, now); gap > kLongestGap) stopped += gap - kLookInterval;
  return now - stopped;
}

void keep_looking() {
  for (;; std::this_thread::sleep_for(kLookInterval)) look();
}

}  // namespace

AwakeClock::time_point AwakeClock::now() {
  static const bool is_watched = start_service_thread(keep_looking);
  return is_watched ? look() : std::chrono::steady_clock::now();
}

}  // namespace muster::os
