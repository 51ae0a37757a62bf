#pragma once

#include "launcher/plan/plan.h"

namespace muster::launcher {

/// Runs the job under a Supervisor, and returns the status to exit with. Call it before any thread is
/// started; it leaves signals blocked. Throws std::system_error. Either way, no process of the job is left.
int run_job(Plan plan);

}  // namespace muster::launcher
