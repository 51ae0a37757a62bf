#pragma once

#include "cluster/rank_environment.h"

/// Whether the user has told a library which interfaces to use, by a variable or in one of the library's
/// files.
namespace muster::cluster {

bool user_has_chosen_for_nccl(const Variables& variables);
bool user_has_chosen_for_open_mpi(const Variables& variables);

}  // namespace muster::cluster
