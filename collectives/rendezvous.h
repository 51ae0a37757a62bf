#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "cluster/rank_environment.h"

namespace muster::collectives {

/// Where ranks meet before they have a channel: a key-value store that rank 0 serves at the master address.
class Rendezvous {
 public:
  Rendezvous(const cluster::RankEnvironment& environment, std::chrono::milliseconds timeout);

  int rank() const { return rank_; }
  int size() const { return size_; }
  std::chrono::milliseconds timeout() const { return timeout_; }
  /// This rank's address on the network that leads to rank 0.
  const std::string& local_address() const { return local_address_; }
  const c10::intrusive_ptr<c10d::Store>& store() const { return store_; }

  /// The same store, with keys of its own.
  Rendezvous within(const std::string& prefix) const;

  /// The value that each rank gave for `key`, by rank. Throws PeerError, naming the ranks that did not come.
  std::vector<std::string> all_gather(const std::string& key, const std::string& value) const;

 private:
  std::vector<std::string> keys_by_rank(const std::string& key) const;
  void await(const std::vector<std::string>& keys) const;

  int rank_;
  int size_;
  std::chrono::milliseconds timeout_;
  std::string local_address_;
  c10::intrusive_ptr<c10d::Store> store_;
};

}  // namespace muster::collectives
