#pragma once

#include <memory>

#include "collectives/backend.h"
#include "collectives/rendezvous.h"

namespace muster::collectives::mpi {

/// Connects a group through MPI, which it loads and starts unless the program has. Collective, and the first
/// call is by the whole world. Throws InputError if MPI is missing, or the launcher cannot start MPI
/// programs.
std::unique_ptr<Backend> connect(const Rendezvous& rendezvous);

}  // namespace muster::collectives::mpi
