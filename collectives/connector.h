#pragma once

#include <functional>
#include <memory>
#include <string>

#include "collectives/backend.h"
#include "collectives/rendezvous.h"

namespace muster::collectives {

struct ConnectOptions {
  /// For tensors on the CPU: "auto", "shm", "gloo" or "mpi".
  std::string backend = "auto";
  /// Whether ranks compare their calls first, on every back end.
  bool check_calls = false;
  /// Told, on every rank, when a slower path has to be taken.
  std::function<void(const std::string&)> notice = [](const std::string&) {};
};

/// Chooses the back end for a group of ranks, and connects it. Collective. If "auto" has to fall back,
/// `options` keeps the choice, so that further channels do not try again.
std::unique_ptr<Backend> connect_backend(const Rendezvous& rendezvous, ConnectOptions& options);

}  // namespace muster::collectives
