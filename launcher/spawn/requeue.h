#pragma once

#include <string>

#include "cluster/rank_environment.h"

namespace muster::launcher {

/// Puts the Slurm job back into the queue if that is right, which it never is after `scancel`, and returns a
/// line for the user in any case. `signal` is what made the job stop: SIGTERM if one came at any time, else
/// SIGUSR1, or 0 if the ranks made way by themselves.
///
/// Call it last, with SIGTERM blocked: Slurm ends a job that it requeues. It waits for Slurm.
std::string requeue_slurm_job(const cluster::Variables& environment, int signal);

}  // namespace muster::launcher
