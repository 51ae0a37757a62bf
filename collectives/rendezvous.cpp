#include "collectives/rendezvous.h"

#include <muster/error.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "collectives/absence.h"
#include "collectives/store.h"

namespace muster::collectives {

Rendezvous::Rendezvous(const cluster::RankEnvironment& environment, std::chrono::milliseconds timeout)
    : rank_(environment.rank), size_(environment.world_size), timeout_(timeout) {
  OpenStore open = open_store(environment, timeout);
  store_ = std::move(open.store);
  local_address_ = std::move(open.local_address);
}

Rendezvous Rendezvous::within(const std::string& prefix) const {
  Rendezvous inner = *this;
  inner.store_ = c10::make_intrusive<c10d::PrefixStore>(prefix, store_);
  return inner;
}

std::vector<std::string> Rendezvous::all_gather(const std::string& key, const std::string& value) const try {
  const std::vector<std::string> keys = keys_by_rank(key);
  store_->set(keys[rank_], value);
  await(keys);
  std::vector<std::string> values;
  for (const std::vector<std::uint8_t>& bytes : store_->multiGet(keys)) {
    values.emplace_back(bytes.begin(), bytes.end());
  }
  // The values may make rank 0 exit, and the store with it, so it waits until all have read them.
  const std::vector<std::string> receipts = keys_by_rank(key + "/read");
  store_->set(receipts[rank_], std::string());
  if (rank_ == 0) await(receipts);
  return values;
} catch (const c10::DistError& error) {
  throw PeerError(std::string("lost rank 0 at start-up: ") + error.what_without_backtrace());
}

std::vector<std::string> Rendezvous::keys_by_rank(const std::string& key) const {
  std::vector<std::string> keys(size_);
  for (int rank = 0; rank < size_; ++rank) keys[rank] = key + "/" + std::to_string(rank);
  return keys;
}

void Rendezvous::await(const std::vector<std::string>& keys) const {
  try {
    store_->wait(keys, timeout_);
  } catch (const c10::DistStoreError&) {
    std::vector<int> absent;
    for (int rank = 0; rank < size_; ++rank) {
      if (!store_->check({keys[rank]})) absent.push_back(rank);
    }
    if (!absent.empty()) throw PeerError(did_not_arrive(absent, timeout_) + " at start-up");
  }
}

}  // namespace muster::collectives
