#pragma once

#include <string>

namespace muster::os {

std::string host_name();

/// The number of cores that this process may run on. The hardware threads of a core count as one.
int usable_cores();

}  // namespace muster::os
