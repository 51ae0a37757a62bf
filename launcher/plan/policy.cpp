#include "launcher/plan/policy.h"

#include <muster/error.h>

namespace muster::launcher {
namespace {

constexpr int kMaxRestarts = 1'000'000;
/// For a job with a flag that is of no use without restarts.
constexpr int kImpliedRestarts = 3;
constexpr int kDay = 86'400;
constexpr int kYear = 365 * kDay;

/// A shorter one would end healthy jobs on a busy host.
std::chrono::milliseconds timeout_or_zero(const Setting& setting) {
  const std::chrono::milliseconds time = setting.duration(0, kYear);
  if (time.count() > 0 && time < std::chrono::seconds(1)) setting.refuse("be at least 1, or 0 for never");
  return time;
}

void read_time_limits(const Settings& settings, const cluster::Variables& environment, Policy& policy) {
  if (const Setting* grace = settings.last("grace")) policy.grace = grace->duration(0, kDay);
  if (const Setting* hang = settings.last("hang-timeout")) policy.hang_timeout = timeout_or_zero(*hang);
  policy.hang_timeout_is_users = settings.has("hang-timeout");
  if (const Setting* host = settings.last("host-timeout")) policy.host_timeout = timeout_or_zero(*host);

  const auto variable = environment.find("MPIEXEC_TIMEOUT");
  if (const Setting* timeout = settings.last("timeout")) {
    policy.timeout = timeout->duration(0, kYear);
  } else if (variable != environment.end() && !variable->second.empty()) {
    policy.timeout = Setting{"timeout", variable->second, variable->first}.duration(0, kYear);
  }
  if (policy.timeout && policy.timeout->count() == 0) policy.timeout.reset();
}

}  // namespace

Policy read_policy(const Settings& settings, const cluster::Variables& environment) {
  Policy policy{.standby = settings.has("standby"),
                .requeue = settings.has("requeue"),
                .discovers = settings.has("discover")};
  if (settings.has("discover-interval") && !policy.discovers) {
    throw InputError("--discover-interval needs --discover");
  }
  if (const Setting* least = settings.last("min-ranks"))
    policy.min_ranks = least->number(1, cluster::kMaxRanks);
  if (const Setting* restarts = settings.last("max-restarts")) {
    policy.max_restarts = restarts->number(0, kMaxRestarts);
  } else if (policy.standby || policy.discovers || policy.min_ranks) {
    policy.max_restarts = kImpliedRestarts;
  }
  if (const Setting* attempts = settings.last("fruitless-attempts")) {
    policy.fruitless_attempts = attempts->number(0, kMaxRestarts);
  }
  if (const Setting* starts = settings.last("concurrent-starts")) {
    policy.concurrent_starts = starts->number(1, cluster::kMaxRanks);
  }
  read_time_limits(settings, environment, policy);
  return policy;
}

}  // namespace muster::launcher
