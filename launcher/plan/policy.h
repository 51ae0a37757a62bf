#pragma once

#include "launcher/plan/command_line.h"

namespace muster::launcher {

/// What the flags say about failures and time limits. Throws InputError.
Policy read_policy(const Settings& settings, const cluster::Variables& environment);

}  // namespace muster::launcher
