#pragma once

#include "cluster/link_messages.h"

/// The environment of a rank, in three layers: the job's on this host, the attempt's, and the rank's own.
namespace muster::launcher {

/// The user's variables, without those that an earlier launcher left, and with this host's `own` in place of
/// those that describe a host.
cluster::Variables variables_on_this_host(const cluster::Assign& job, const cluster::Variables& own);

/// Adds what is the same for all of this host's ranks in an attempt. `cores` is how many the host has.
void add_attempt_variables(const cluster::Start& start, int cores, cluster::Variables& variables);

/// Adds the rank's numbers, as torchrun and mpirun give them. An inherited MASTER_ADDR or MASTER_PORT is
/// stale, but one that the command line exports stands.
void add_rank_variables(const cluster::Start& start, const cluster::Program& program, int local_rank,
                        cluster::Variables& variables);

}  // namespace muster::launcher
