#pragma once

#include <set>
#include <vector>

namespace muster::cluster {

/// How many cores fall to a rank that may run on `own`, if each core is divided equally between the ranks
/// that may run on it. `on_host` has the cores of every rank of its host, its own among them. At least 1.
int share_of_cores(const std::set<int>& own, const std::vector<std::set<int>>& on_host);

}  // namespace muster::cluster
