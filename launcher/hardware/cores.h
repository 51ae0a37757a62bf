#pragma once

#include <vector>

#include "cluster/hardware.h"

namespace muster::launcher {

/// The cores within this process's cpuset and affinity. It sets variables for hwloc while it runs, so no
/// other thread may use the environment. Throws Error.
std::vector<cluster::Core> usable_cores();

}  // namespace muster::launcher
