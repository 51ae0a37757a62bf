#pragma once

#include <memory>

#include "launcher/io/link.h"
#include "os/process.h"

namespace muster::launcher {

struct SpawnedAgent {
  /// The child of `muster` that stands for the agent. It ends by itself once the stream is closed.
  std::unique_ptr<os::ChildProcess> process;
  ByteStream stream;
};

/// Starts this very binary as the agent of this host. It gets a session of its own, so that Ctrl-C reaches
/// the ranks only by way of `muster`. Throws std::system_error.
SpawnedAgent spawn_local_agent();

}  // namespace muster::launcher
