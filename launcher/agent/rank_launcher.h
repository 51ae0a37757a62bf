#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <system_error>

#include "cluster/link_messages.h"
#include "os/file_descriptor.h"
#include "os/process.h"

namespace muster::launcher {

/// A new child process, and the agent's ends of its pipes. Only rank 0 has `in`.
struct StartedRank {
  pid_t pid;
  os::FileDescriptor in;
  os::FileDescriptor out;
  os::FileDescriptor err;
};

/// Turns a Start message into processes. It throws std::system_error if it cannot.
class RankLauncher {
 public:
  /// `start` must outlive this object.
  RankLauncher(const cluster::Start& start, rlimit descriptor_limit);

  StartedRank start(int local_rank);

 private:
  const cluster::Start& start_;
  os::ProcessOptions options_;
};

/// What to tell the user about an error that came up while starting ranks.
cluster::StartFailed explain_start_failure(const std::system_error& error, const cluster::Start& start);

}  // namespace muster::launcher
