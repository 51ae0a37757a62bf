#pragma once

#include <unistd.h>

#include <array>
#include <cerrno>
#include <functional>
#include <string_view>
#include <utility>

#include "launcher/io/event_loop.h"

namespace muster::launcher {

/// Reads a pipe or socket as its bytes come.
class Inlet {
 public:
  /// `on_bytes` must not destroy the inlet. `on_end` is the last call, and may.
  Inlet(
      EventLoop& loop, os::FileDescriptor fd, std::function<void(std::string_view)> on_bytes,
      Callback on_end = [] {})
      : watch_(loop, std::move(fd)), on_bytes_(std::move(on_bytes)), on_end_(std::move(on_end)) {
    await();
  }

  /// Passes on, at once, a piece of what has come. Returns false at the end of the stream.
  bool read() {
    std::array<char, 1 << 16> buffer;
    const ssize_t size = ::read(watch_.fd(), buffer.data(), buffer.size());
    if (size > 0) on_bytes_(std::string_view(buffer.data(), size));
    return size > 0 || (size < 0 && errno == EAGAIN);
  }

 private:
  void await() {
    watch_.when_readable([this] { read() ? await() : std::exchange(on_end_, nullptr)(); });
  }

  Watch watch_;
  std::function<void(std::string_view)> on_bytes_;
  Callback on_end_;
};

}  // namespace muster::launcher
