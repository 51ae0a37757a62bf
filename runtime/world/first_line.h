#pragma once

#include <muster/world.h>

#include "collectives/rendezvous.h"

namespace muster::startup {

/// Logs what the job runs on: ranks, device, back end and network. Warns if that is a slower network than the
/// hosts have. Collective.
void log_first_line(World& world, const collectives::Rendezvous& ranks);

}  // namespace muster::startup
