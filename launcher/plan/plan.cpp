#include "launcher/plan/plan.h"

#include <numeric>

#include <muster/error.h>

namespace muster::launcher {
namespace {

Placement place_on_one_host(const std::string& host, int count) {
  if (count > kMaxRanksPerHost) {
    throw InputError("cannot run " + std::to_string(count) + " ranks on " + host +
                     "; the limit for one host is " + std::to_string(kMaxRanksPerHost));
  }
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return {.hosts = {{host, ranks}}, .master_address = "127.0.0.1"};
}

}  // namespace

int Placement::world_size() const {
  std::size_t size = 0;
  for (const Host& host : hosts) size += host.ranks.size();
  return static_cast<int>(size);
}

Plan make_plan(const CommandLine& line, const Surroundings& surroundings) {
  return {.placement = place_on_one_host(surroundings.host_name, line.ranks.value_or(surroundings.cores)),
          .policy = line.policy,
          .command = line.command,
          .environment = surroundings.environment};
}

}  // namespace muster::launcher
