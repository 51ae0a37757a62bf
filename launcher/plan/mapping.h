#pragma once

#include "launcher/plan/placement.h"
#include "launcher/plan/rules.h"

namespace muster::launcher {

/// Gives each rank its host and number, as mpirun would, and binds none. Throws InputError.
Placement map_ranks(const Plan& plan, std::span<const cluster::Hardware> hardware);

/// How many such parts the host has.
int count_objects(const cluster::Hardware& hardware, Object object);

}  // namespace muster::launcher
