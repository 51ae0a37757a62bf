#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <vector>

#include "os/file_descriptor.h"

namespace muster::os {

/// Blocks `signals` for good, in this thread and in those that it starts later. What the process does about
/// them stays as it is.
void mask_signals(const std::vector<int>& signals);

/// The same for a program of our own, in which they then wait until they are asked for, even if the parent
/// process had them ignored.
void block_signals(const std::vector<int>& signals);

bool is_ignored(int signal);

/// Has a blocked `signal` take its default effect now. For SIGTSTP, it returns when the process goes on.
void succumb_to(int signal);

/// Blocks `signals`, and returns a non-blocking descriptor that is readable while one of them is pending.
FileDescriptor open_signal_queue(const std::vector<int>& signals);

struct Signal {
  int number;
  /// For SIGCHLD, the child that was first to end since the signal was last taken.
  pid_t sender;
};

/// Takes a pending signal from a descriptor of open_signal_queue().
std::optional<Signal> take_signal(int queue);

/// Sleeps until the blocked `signal` is pending, and takes it. Returns false once `deadline` has passed.
bool await_signal(int signal, std::chrono::steady_clock::time_point deadline);

}  // namespace muster::os
