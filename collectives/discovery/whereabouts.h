#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "cluster/rank_environment.h"

namespace muster::collectives::discovery {

/// Where the store of a job may be found.
struct Whereabouts {
  /// Names or addresses, best first.
  std::vector<std::string> hosts{};
  std::vector<std::uint16_t> ports{};
  /// The name that the job's Beacon gives at one of those ports. If it is empty, the store itself is there.
  std::string job{};
};

/// Works out where rank 0 listens, from what the launcher says. Across hosts mpirun says nothing, so there
/// rank 0 tells the others through PMIx, and they throw PeerError if it has not done so within `timeout`.
Whereabouts whereabouts_of(const cluster::RankEnvironment& environment, std::chrono::milliseconds timeout);

}  // namespace muster::collectives::discovery
