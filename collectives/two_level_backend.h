#pragma once

#include <functional>
#include <memory>
#include <string>

#include "collectives/backend.h"
#include "collectives/rendezvous.h"

namespace muster::collectives {

/// Connects the ranks of each host through shared memory, and the first ranks of all hosts over Gloo, so that
/// a host sends one copy of the data. Collective. Throws shm::Unavailable on all ranks if those of any host
/// cannot share memory.
std::unique_ptr<Backend> connect_two_levels(const Rendezvous& rendezvous,
                                            const std::function<void(const std::string&)>& notice);

}  // namespace muster::collectives
