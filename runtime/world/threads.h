#pragma once

#include <muster/communicator.h>

#include "cluster/rank_environment.h"

namespace muster::startup {

/// Gives LibTorch as many threads as this rank has cores to itself, unless OMP_NUM_THREADS or MKL_NUM_THREADS
/// says how many. mpirun and srun set neither, and often bind several ranks to the same cores. Collective.
void share_the_cores(const Communicator& all, const cluster::RankEnvironment& environment);

}  // namespace muster::startup
