#pragma once

#include "launcher/plan/command_line.h"

namespace muster::launcher {

/// Sets the `hosts` and `rules` of `plan`, from flags, hostfiles, a rankfile and the batch system. Throws
/// InputError.
void choose_hosts(const Settings& job, std::span<const Context> contexts, const Surroundings& surroundings,
                  Plan& plan);

}  // namespace muster::launcher
