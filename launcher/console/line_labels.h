#pragma once

#include "launcher/console/line_merger.h"
#include "launcher/plan/plan.h"

namespace muster::launcher {

/// The time and the tag that `options` ask for, as Open MPI 4 and Hydra write them. It is empty if they ask
/// for none.
LineMerger::Label label_for(const StreamOptions& options);

}  // namespace muster::launcher
