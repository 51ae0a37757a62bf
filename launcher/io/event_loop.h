#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "os/file_descriptor.h"

/// The launcher's view of Asio. It adds one guarantee, so that callbacks may capture `this`: a Watch or Timer
/// never calls back after it is destroyed, even if its event had already happened.
namespace muster::launcher {

using Callback = std::function<void()>;

class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  /// Calls callbacks until stop(). An exception from one of them passes through.
  void run();
  void stop();
  /// Has the loop call `callback` soon. This alone may be called from any thread.
  void post(Callback callback);

 private:
  friend class Watch;
  friend class Timer;
  struct State;
  std::unique_ptr<State> state_;
};

/// Owns a pipe, socket or signal queue, and tells when it is ready. Each request gives one call.
class Watch {
 public:
  /// Makes `fd` non-blocking, so it must not be one that the user's other programs share.
  Watch(EventLoop& loop, os::FileDescriptor fd);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  int fd() const;
  /// Hands the descriptor back. No callback follows.
  os::FileDescriptor release();
  void when_readable(Callback callback);
  void when_writable(Callback callback);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop) : loop_(loop) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  /// Replaces the earlier request, if any.
  void set(std::chrono::steady_clock::time_point time, Callback callback);
  void cancel() { state_.reset(); }

 private:
  struct State;
  EventLoop& loop_;
  std::shared_ptr<State> state_;
};

}  // namespace muster::launcher
