#pragma once

#include <string_view>
#include <vector>

#include "launcher/plan/hostfile.h"
#include "launcher/plan/rules.h"

namespace muster::launcher {

struct RankfileEntry {
  HostEntry host{};
  /// For `+nX`, instead of a name: the index among the job's hosts.
  std::optional<int> relative_host{};
  std::vector<CoreRange> cores{};
};

/// Reads lines like `rank 0=node1 slot=1:0-2`, and returns an entry for each rank from 0 on. Throws
/// InputError.
std::vector<RankfileEntry> parse_rankfile(std::string_view path, std::string_view text);

}  // namespace muster::launcher
