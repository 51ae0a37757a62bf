#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cluster/link_messages.h"

namespace muster::launcher::pmix {

/// Joins the hosts' parts of each PMIx fence of one attempt, in `muster`. It makes no system call.
class FenceCollector {
 public:
  struct Passed {
    std::set<std::size_t> hosts;
    cluster::Fence fence;
  };

  /// `host_of_rank` has an entry for each rank of the job.
  explicit FenceCollector(std::vector<std::size_t> host_of_rank = {})
      : host_of_rank_(std::move(host_of_rank)), all_hosts_(host_of_rank_.begin(), host_of_rank_.end()) {}

  /// Returns what to send to whom, if `host` was the last to enter.
  std::optional<Passed> enter(std::size_t host, const cluster::Fence& part) {
    auto [entry, is_new] = open_.try_emplace(part.ranks);
    Open& open = entry->second;
    if (is_new) open.missing = hosts_of(part.ranks);
    open.missing.erase(host);
    open.data += part.data;
    if (!open.missing.empty()) return std::nullopt;
    return Passed{hosts_of(part.ranks), {part.ranks, std::move(open_.extract(entry).mapped().data)}};
  }

 private:
  struct Open {
    std::set<std::size_t> missing;
    std::string data;
  };

  std::set<std::size_t> hosts_of(const std::vector<int>& ranks) const {
    if (ranks.empty()) return all_hosts_;
    std::set<std::size_t> hosts;
    for (const int rank : ranks) {
      if (rank >= 0 && rank < std::ssize(host_of_rank_)) hosts.insert(host_of_rank_[rank]);
    }
    return hosts;
  }

  std::vector<std::size_t> host_of_rank_;
  std::set<std::size_t> all_hosts_;
  /// A host cannot enter a fence of the same ranks again before all have passed this one.
  std::map<std::vector<int>, Open> open_;
};

}  // namespace muster::launcher::pmix
