#pragma once

#include "launcher/plan/command_line.h"
#include "launcher/plan/rules.h"

namespace muster::launcher {

/// Throws InputError for a wrong policy, and for flags that contradict each other.
Directives read_directives(const Settings& settings);

}  // namespace muster::launcher
