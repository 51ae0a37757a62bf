#pragma once

#include "launcher/plan/command_line.h"

namespace muster::launcher {

/// Program::exports for a program with the flags `own`, given the `environment`, `spawn.prefix` and `notices`
/// of `plan`. Throws InputError.
cluster::Variables exports_of(const Settings& job, const Settings& own, Plan& plan);

}  // namespace muster::launcher
