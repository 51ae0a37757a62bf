#pragma once

#include <optional>
#include <string>

#include "cluster/rank_environment.h"

namespace muster::launcher {

/// For the start of a job that is to be requeued: why it cannot be, or what it may lose. It waits for Slurm.
std::optional<std::string> warning_about_requeue(const cluster::Variables& environment);

/// Puts the Slurm job back into the queue if that is right, which it never is after `scancel`, and returns a
/// line for the user in any case. `signal` is what made the job stop: SIGTERM if one came at any time, else
/// SIGUSR1, or 0 if the ranks made way by themselves.
///
/// If Slurm would empty the job's output file at its next start, the file gets a number after its name.
///
/// Call it last, with SIGTERM blocked: Slurm ends a job that it requeues. It waits for Slurm.
std::string requeue_slurm_job(const cluster::Variables& environment, int signal);

}  // namespace muster::launcher
