#pragma once

#include <memory>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "collectives/backend.h"
#include "collectives/rendezvous.h"

namespace muster::collectives {

/// Connects all ranks over TCP, through LibTorch's Gloo process group. Collective.
std::unique_ptr<Backend> connect_gloo(const Rendezvous& rendezvous);

/// That process group itself.
c10::intrusive_ptr<c10d::Backend> make_gloo_group(const Rendezvous& rendezvous);

}  // namespace muster::collectives
