#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <thread>

namespace muster::collectives {

/// Runs operations one at a time, in the order given. Once one has thrown, it and all later ones fail with
/// its exception. A thread that waits runs the operations itself if nobody else does, so a blocking call
/// costs no switch of threads. Thread-safe.
class OperationQueue {
 public:
  using Operation = std::function<void()>;
  using Ticket = std::uint64_t;

  OperationQueue();
  OperationQueue(const OperationQueue&) = delete;
  OperationQueue& operator=(const OperationQueue&) = delete;
  /// Never waits for an operation: a rank that unwinds from an error must exit, and its peers may never come.
  ~OperationQueue();

  /// `operation` must own all that it uses, since it may outlive the queue.
  Ticket add(Operation operation);
  /// Has what was added begin now, and not only when it is waited for.
  void run_in_background();
  void wait(Ticket ticket);
  /// Returns when `operation` has run.
  void run(Operation operation);

 private:
  struct State;
  std::shared_ptr<State> state_;
  std::thread worker_;
};

}  // namespace muster::collectives
