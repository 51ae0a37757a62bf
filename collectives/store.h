#pragma once

#include <chrono>
#include <string>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "cluster/rank_environment.h"

namespace muster::collectives {

struct OpenStore {
  /// Holds no key of another job, or of an earlier attempt. Its clone() makes a connection of its own.
  c10::intrusive_ptr<c10d::Store> store;
  /// This rank's address on a network that leads to rank 0 and to the other hosts.
  std::string local_address;
};

/// Finds the key-value store at which the ranks meet, under any launcher. Rank 0 serves it, unless torchrun
/// does. Collective. Throws PeerError, naming the ranks that do not come within `timeout`.
OpenStore open_store(const cluster::RankEnvironment& environment, std::chrono::milliseconds timeout);

}  // namespace muster::collectives
