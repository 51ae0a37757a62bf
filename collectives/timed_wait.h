#pragma once

#include <atomic>
#include <chrono>

namespace muster::collectives {

/// Adds its lifetime to the time that this process's threads have waited for collectives. That includes the
/// threads of autograd, which no caller could tell where to report.
class TimedWait {
 public:
  using Clock = std::chrono::steady_clock;

  TimedWait() = default;
  TimedWait(const TimedWait&) = delete;
  TimedWait& operator=(const TimedWait&) = delete;
  ~TimedWait() { ticks().fetch_add((Clock::now() - start_).count(), std::memory_order_relaxed); }

  static Clock::duration total() { return Clock::duration(ticks().load(std::memory_order_relaxed)); }

 private:
  static std::atomic<Clock::rep>& ticks() {
    static std::atomic<Clock::rep> sum = 0;
    return sum;
  }

  Clock::time_point start_ = Clock::now();
};

}  // namespace muster::collectives
