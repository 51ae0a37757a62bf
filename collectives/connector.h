#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "cluster/rank_environment.h"
#include "collectives/backend.h"
#include "collectives/rendezvous.h"

namespace muster::collectives {

struct ConnectOptions {
  std::string backend = "auto";
  std::chrono::milliseconds timeout = std::chrono::minutes(30);
  /// Told, on every rank, when a slower path has to be taken.
  std::function<void(const std::string&)> notice = [](const std::string&) {};
};

/// Chooses the back end of each new channel, and connects it.
class Connector {
 public:
  /// Meets the other ranks. Throws InputError for an unknown back end.
  Connector(cluster::RankEnvironment environment, ConnectOptions options);

  int rank() const { return environment_.rank; }
  int size() const { return environment_.world_size; }

  /// Collective.
  std::unique_ptr<Backend> connect();

 private:
  std::unique_ptr<Backend> choose_and_connect();
  Rendezvous next_meeting();

  cluster::RankEnvironment environment_;
  ConnectOptions options_;
  std::optional<Rendezvous> rendezvous_;
  int meetings_ = 0;
};

/// The first channel between the ranks that `environment` describes.
Communicator connect(const cluster::RankEnvironment& environment, const ConnectOptions& options);

}  // namespace muster::collectives
