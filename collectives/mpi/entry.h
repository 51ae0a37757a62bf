#pragma once

#include <cstdint>
#include <memory>

#include "collectives/backend.h"
#include "collectives/rendezvous.h"

namespace muster::collectives::mpi {

/// What libmuster_mpi.so offers.
struct Entry {
  /// Collective, and the first call is by the whole world. `channel` is the same on all ranks of the group,
  /// and no other channel of the job has it.
  std::unique_ptr<Backend> (*connect)(const Rendezvous& rendezvous, std::int64_t channel);
};

inline constexpr const char* kEntrySymbol = "muster_mpi";

}  // namespace muster::collectives::mpi
