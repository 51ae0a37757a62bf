#include "cluster/core_share.h"

#include <algorithm>

namespace muster::cluster {

int share_of_cores(const std::set<int>& own, const std::vector<std::set<int>>& on_host) {
  double share = 1e-9;  // so that six sixths make a whole
  for (const int core : own) {
    const auto users =
        std::ranges::count_if(on_host, [&](const auto& cores) { return cores.contains(core); });
    share += 1.0 / static_cast<double>(users);
  }
  return std::max(1, static_cast<int>(share));
}

}  // namespace muster::cluster
