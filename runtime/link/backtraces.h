#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>

namespace muster::link {

/// From now on a thread that crashes prints its stack before the process dies of the signal, and
/// cluster::backtrace_signal() prints that of the calling thread. A signal that is already handled or ignored
/// is left alone. Only the first call counts.
void print_backtraces();

/// Has backtraces name this rank.
void sign_backtraces(int rank);

/// While it lives, this thread has room to print the overflow of its stack.
class SignalStack {
 public:
  SignalStack();
  SignalStack(const SignalStack&) = delete;
  SignalStack& operator=(const SignalStack&) = delete;
  ~SignalStack();

 private:
  std::unique_ptr<char[]> memory_;  // none if the thread had such a stack already
};

/// While it lives, a backtrace of this thread is followed by that of the one it waits for. `thread` is the id
/// of that in the kernel, or 0 as long as there is none.
class AwaitingLoader {
 public:
  explicit AwaitingLoader(const std::atomic<pid_t>& thread);
  AwaitingLoader(const AwaitingLoader&) = delete;
  AwaitingLoader& operator=(const AwaitingLoader&) = delete;
  ~AwaitingLoader();
};

}  // namespace muster::link
