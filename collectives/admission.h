#pragma once

#include <chrono>
#include <string>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "cluster/rank_environment.h"

namespace muster::collectives {

struct Admission {
  /// A prefix for keys that the ranks of this world share, and nobody before them has used.
  std::string prefix;
  /// This rank's address on a network that the other hosts reach.
  std::string local_address;
};

/// Sorts the live ranks from whatever earlier ones have left in `store`, which this rank has reached at
/// `store_address`. Rank 0 returns once all have answered. Throws PeerError, naming those that have not
/// within `timeout`, and InputError if ranks contradict each other.
///
/// torchrun keeps its store over restarts, and its count of them cannot serve as the prefix: each host counts
/// only the failures of its own ranks.
Admission admit_ranks(c10d::Store& store, const std::string& store_address,
                      const cluster::RankEnvironment& environment, std::chrono::milliseconds timeout);

}  // namespace muster::collectives
