#pragma once

#include <chrono>
#include <utility>

namespace muster::cluster {

/// The host's CLOCK_BOOTTIME, which goes on while it is suspended. All its processes agree on this, also in a
/// container that has a clock of its own.
std::chrono::nanoseconds time_since_boot();

/// A process that looks at the time every kPulseInterval, and finds that more than this has passed, has been
/// stopped or starved.
inline constexpr std::chrono::milliseconds kStall{500};

/// Watches the end of an agent's lease for its keeper or a rank, which act if the worker does not.
///
/// A watcher that has been stopped itself cannot tell whether the worker is frozen or about to be continued
/// too, as after `scontrol resume`. So it gives the worker a moment to move the end.
class Backstop {
 public:
  static constexpr std::chrono::seconds kReprieve{2};

  explicit Backstop(std::chrono::nanoseconds now = time_since_boot()) : last_look_(now) {}

  /// Call it every kPulseInterval. An `end` of 0 is never.
  bool is_due(std::chrono::nanoseconds end, std::chrono::nanoseconds now = time_since_boot()) {
    const std::chrono::nanoseconds before = std::exchange(last_look_, now);
    if (now - before > kStall && before < end) reprieved_until_ = now + kReprieve;
    return end.count() != 0 && now >= end && now >= reprieved_until_;
  }

 private:
  std::chrono::nanoseconds last_look_;
  std::chrono::nanoseconds reprieved_until_{0};
};

}  // namespace muster::cluster
