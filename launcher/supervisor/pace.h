#pragma once

#include <algorithm>
#include <chrono>

#include "launcher/plan/plan.h"

namespace muster::launcher {

/// The times that follow from a job's timeouts.
struct Pace {
  explicit Pace(const Policy& policy) {
    constexpr std::chrono::milliseconds kKillingTime{500};  // from the end of a lease to that of the ranks
    if (policy.host_timeout > kKillingTime) {
      lease = policy.host_timeout - std::max(policy.host_timeout / 10, kKillingTime);
    }
    for (const std::chrono::milliseconds timeout : {policy.host_timeout, policy.hang_timeout}) {
      if (timeout.count() > 0) tick = std::min(tick, timeout / 10);
    }
  }

  /// Between an agent's pulses, and between the supervisor's looks at them.
  std::chrono::milliseconds tick{1000};
  /// How long an agent keeps its ranks without an answer. It counts from before `muster` has heard of the
  /// agent for the last time, so the ranks are gone before their host is declared lost.
  std::chrono::milliseconds lease{0};
};

}  // namespace muster::launcher
