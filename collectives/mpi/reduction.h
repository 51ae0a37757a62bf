#pragma once

#include <mpi.h>

#include "collectives/call.h"

namespace muster::collectives::mpi {

/// How MPI is to combine the elements of a call.
struct Reduction {
  MPI_Datatype type;
  MPI_Op op;
};

/// For use within Library::use().
Reduction reduction_for(const Call& call);

}  // namespace muster::collectives::mpi
