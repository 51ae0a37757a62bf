#pragma once

#include <memory>

#include "collectives/backend.h"
#include "collectives/connector.h"
#include "collectives/operation_queue.h"

namespace muster::collectives {

/// What a Communicator is a handle to.
struct Channel {
  explicit Channel(const std::shared_ptr<Connector>& from) : connector(from), backend(from->connect()) {}

  std::shared_ptr<Connector> connector;
  std::shared_ptr<Backend> backend;
  OperationQueue queue;
};

}  // namespace muster::collectives
