#include "launcher/plan/placement.h"

#include <algorithm>

#include <muster/error.h>

#include "launcher/plan/binding.h"
#include "launcher/plan/mapping.h"
#include "launcher/plan/text.h"

namespace muster::launcher {

Placement place(const Plan& plan, std::span<const cluster::Hardware> hardware) {
  for (std::size_t host = 0; host < plan.hosts.size(); ++host) {
    const std::vector<cluster::Core>& cores = hardware[host].cores;
    if (cores.empty() || std::ranges::any_of(cores, [](const auto& core) { return core.cpus.empty(); })) {
      throw InputError(plan.hosts[host].name + " reports no usable CPU");
    }
  }
  Placement placement = map_ranks(plan, hardware);
  long long world_size = 0;
  for (std::size_t host = 0; host < plan.hosts.size(); ++host) {
    std::vector<Placement::Rank>& ranks = placement.by_host[host];
    if (!ranks.empty()) bind_ranks(*plan.rules, plan.hosts[host].name, hardware[host], ranks);
    world_size += std::ssize(ranks);
  }
  if (plan.streams.stdin_rank >= world_size) {
    throw InputError("--stdin names rank " + std::to_string(*plan.streams.stdin_rank) + ", but the job has " +
                     count_of(world_size, "rank"));
  }
  return placement;
}

}  // namespace muster::launcher
