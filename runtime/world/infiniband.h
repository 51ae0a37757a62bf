#pragma once

#include <filesystem>
#include <string>

#include "cluster/rank_environment.h"

namespace muster::startup {

struct Infiniband {
  /// The host's adapters that have an active port, such as "mlx5_0, mlx5_1". RoCE counts too.
  std::string adapters;
  /// Why NCCL sends over TCP all the same. Empty if it does not, or if there are no adapters.
  std::string why_unused;
};

/// What this process's NCCL, once connected, makes of the host's InfiniBand. NCCL has no call that tells, so
/// this goes by its settings, and by whether the process holds an adapter open. /sys and /proc are under
/// `root`.
Infiniband find_infiniband(const cluster::Variables& variables, const std::filesystem::path& root = "/");

}  // namespace muster::startup
