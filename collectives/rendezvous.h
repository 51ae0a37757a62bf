#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "cluster/rank_environment.h"

namespace muster::collectives {

/// Where a group of ranks meets before it has a channel: a corner of the job's key-value store.
class Rendezvous {
 public:
  /// Meets all ranks of the job. Throws PeerError, naming those that do not come.
  Rendezvous(const cluster::RankEnvironment& environment, std::chrono::milliseconds timeout);

  /// In the group.
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }
  /// For each rank of the group, its number in the world.
  const std::vector<int>& members() const { return members_; }
  /// The ranks of the group by host, in the order of each host's first rank.
  std::vector<std::vector<int>> ranks_by_host() const;

  std::chrono::milliseconds timeout() const { return timeout_; }
  /// This rank's address on the network that leads to rank 0.
  const std::string& local_address() const { return local_address_; }
  /// A world of one has none.
  const c10::intrusive_ptr<c10d::Store>& store() const { return store_; }

  /// The same group, with keys of its own.
  Rendezvous within(const std::string& prefix) const;
  /// A part of the group, which holds this rank, with keys of its own.
  Rendezvous among(const std::vector<int>& ranks) const;

  /// The value that each rank gave for `key`, by rank. Throws PeerError, naming the ranks that did not come.
  std::vector<std::string> all_gather(const std::string& key, const std::string& value) const;
  /// A key for each rank.
  std::vector<std::string> keys_by_rank(const std::string& key) const;

 private:
  void await(const std::vector<std::string>& keys) const;

  int rank_;
  std::vector<int> members_;
  std::vector<int> hosts_;  // by rank in the group: a number that ranks of one host have in common
  std::chrono::milliseconds timeout_;
  std::string local_address_;
  c10::intrusive_ptr<c10d::Store> store_;
};

}  // namespace muster::collectives
