#pragma once

#include "launcher/plan/plan.h"

namespace muster::launcher {

/// Those of this process. Throws std::system_error.
Surroundings own_surroundings();

}  // namespace muster::launcher
