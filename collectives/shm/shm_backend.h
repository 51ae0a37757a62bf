#pragma once

#include <functional>
#include <memory>
#include <string>

#include "collectives/backend.h"
#include "collectives/rendezvous.h"
#include "collectives/shm/handover.h"

namespace muster::collectives::shm {

/// Connects the ranks of one host through shared memory. Collective. Throws Unavailable if they cannot share
/// any. `notice` is told if the channel fits into /dev/shm but a later allocation does not.
std::unique_ptr<Backend> connect(const Rendezvous& rendezvous,
                                 std::function<void(const std::string&)> notice);

}  // namespace muster::collectives::shm
