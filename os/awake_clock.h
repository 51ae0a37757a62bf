#pragma once

#include <chrono>

namespace muster::os {

/// A steady clock that leaves out the time for which the process is stopped, as by `scontrol suspend`. It is
/// for measuring how long work takes. Its first use starts a thread, which a forked copy lacks.
struct AwakeClock {
  using duration = std::chrono::steady_clock::duration;
  using time_point = std::chrono::steady_clock::time_point;

  static time_point now();
};

}  // namespace muster::os
