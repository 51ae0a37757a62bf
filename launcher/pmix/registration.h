#pragma once

#include <cstdint>

#include "launcher/pmix/library.h"
#include "launcher/pmix/messages.h"

namespace muster::launcher::pmix {

/// Starts libpmix's server with these callbacks, tells it of the job, and returns its port on loopback.
/// Throws Error.
std::uint16_t start_serving(const Library& library, pmix_server_module_t& callbacks, const Register& job);

}  // namespace muster::launcher::pmix
