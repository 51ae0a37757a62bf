#pragma once

#include <vector>

#include "launcher/agent/heartbeat.h"
#include "launcher/agent/lease.h"
#include "launcher/io/link.h"
#include "os/file_descriptor.h"

namespace muster::launcher {

/// What the worker has from the keeper.
struct Inheritance {
  ByteStream link;
  os::FileDescriptor lifeline;
  /// The signals to pass on to the ranks.
  std::vector<int> for_ranks;
  HeartbeatFolder& heartbeats;
  /// When the keeper should take the worker for frozen.
  SharedDeadline& backstop;
};

/// Serves the link until it ends or the lifeline hangs up. Then ends every descendant. Throws Error, after
/// that, if the link has broken or the lease has run out.
void run_worker(Inheritance inheritance);

}  // namespace muster::launcher
