#pragma once

#include <memory>

#include "collectives/backend.h"
#include "collectives/rendezvous.h"

namespace muster::collectives {

/// Connects all ranks over TCP, through LibTorch's Gloo process group. Collective.
std::unique_ptr<Backend> connect_gloo(const Rendezvous& rendezvous);

}  // namespace muster::collectives
