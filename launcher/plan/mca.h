#pragma once

#include "launcher/plan/command_line.h"

namespace muster::launcher {

/// Adds what the MCA keys that address the launcher ask for. As in mpirun, a flag wins over --mca, and that
/// over the environment. The `mca` settings that remain are those for the ranks. Throws InputError.
Settings resolve_mca_keys(const Settings& flags, const cluster::Variables& environment);

}  // namespace muster::launcher
