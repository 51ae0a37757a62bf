#pragma once

#include "launcher/plan/command_line.h"
#include "launcher/plan/hostfile.h"

namespace muster::launcher {

/// Sets the `hosts` and `rules` of `plan`, and what its `policy` says of hosts, from flags, hostfiles, a
/// rankfile and the batch system. Throws InputError.
void choose_hosts(const Settings& job, std::span<const Context> contexts, const Surroundings& surroundings,
                  Plan& plan);

/// The same for the hosts that a script has `listed`, which may be none.
void choose_listed_hosts(const Settings& job, const Context& context, const Surroundings& surroundings,
                         const std::vector<HostEntry>& listed, Plan& plan);

}  // namespace muster::launcher
