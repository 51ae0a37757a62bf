#include "collectives/rendezvous.h"

#include <map>
#include <numeric>

#include <muster/error.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "collectives/absence.h"
#include "collectives/store.h"
#include "os/host.h"

namespace muster::collectives {

Rendezvous::Rendezvous(const cluster::RankEnvironment& environment, std::chrono::milliseconds timeout)
    : rank_(environment.rank), members_(environment.world_size), timeout_(timeout) {
  std::iota(members_.begin(), members_.end(), 0);
  if (size() > 1) {
    OpenStore open = open_store(environment, timeout);
    store_ = std::move(open.store);
    local_address_ = std::move(open.local_address);
  }
  std::map<std::string, int> numbers;
  for (const std::string& host : all_gather("host", os::host_identity())) {
    hosts_.push_back(numbers.try_emplace(host, numbers.size()).first->second);
  }
}

std::vector<std::vector<int>> Rendezvous::ranks_by_host() const {
  std::vector<std::vector<int>> ranks;
  std::map<int, std::size_t> places;
  for (int rank = 0; rank < size(); ++rank) {
    const auto [place, is_new] = places.try_emplace(hosts_[rank], ranks.size());
    if (is_new) ranks.emplace_back();
    ranks[place->second].push_back(rank);
  }
  return ranks;
}

Rendezvous Rendezvous::within(const std::string& prefix) const {
  Rendezvous inner = *this;
  if (store_) inner.store_ = c10::make_intrusive<c10d::PrefixStore>(prefix, store_);
  return inner;
}

Rendezvous Rendezvous::among(const std::vector<int>& ranks) const {
  Rendezvous part = within("with " + std::to_string(ranks.front()));
  part.members_.clear();
  part.hosts_.clear();
  for (const int rank : ranks) {
    if (rank == rank_) part.rank_ = part.size();
    part.members_.push_back(members_[rank]);
    part.hosts_.push_back(hosts_[rank]);
  }
  return part;
}

std::vector<std::string> Rendezvous::all_gather(const std::string& key, const std::string& value) const try {
  if (size() == 1) return {value};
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
  if (members_[rank_] == 0) await(receipts);
  return values;
} catch (const c10::DistError& error) {
  throw PeerError(std::string("lost rank 0 at start-up: ") + error.what_without_backtrace());
}

std::vector<std::string> Rendezvous::keys_by_rank(const std::string& key) const {
  std::vector<std::string> keys(size());
  for (int rank = 0; rank < size(); ++rank) keys[rank] = key + "/" + std::to_string(rank);
  return keys;
}

void Rendezvous::await(const std::vector<std::string>& keys) const {
  try {
    store_->wait(keys, timeout_);
  } catch (const c10::DistStoreError&) {
    std::vector<int> absent;
    for (int rank = 0; rank < size(); ++rank) {
      if (!store_->check({keys[rank]})) absent.push_back(members_[rank]);
    }
    if (!absent.empty()) throw PeerError(did_not_arrive(absent, timeout_) + " at start-up");
  }
}

}  // namespace muster::collectives
