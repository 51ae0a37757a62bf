#pragma once

#include "launcher/plan/placement.h"
#include "launcher/plan/rules.h"

namespace muster::launcher {

/// Sets the `cpus` and `threads` of one host's ranks, of which there is at least one. Throws InputError.
void bind_ranks(const PlacementRules& rules, const std::string& host, const cluster::Hardware& hardware,
                std::span<Placement::Rank> ranks);

}  // namespace muster::launcher
