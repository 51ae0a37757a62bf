#pragma once

#include <functional>
#include <memory>

#include "launcher/io/event_loop.h"

namespace muster::launcher {

/// Makes blocking calls on behalf of an event loop, one after the other. This is how `muster` uses its own
/// stdin, stdout and stderr: it shares them with the user's shell, so it may not make them non-blocking.
class SideThread {
 public:
  /// Runs on the thread, and returns what to do next on the loop. It must own all that it uses.
  using Task = std::function<Callback()>;

  explicit SideThread(EventLoop& loop);
  SideThread(const SideThread&) = delete;
  SideThread& operator=(const SideThread&) = delete;
  /// Abandons the tasks that are left. It does not wait for the current one, which may never return.
  /// The loop must not run again.
  ~SideThread();

  void submit(Task task);

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
};

}  // namespace muster::launcher
