#include "launcher/io/outlet.h"

#include <unistd.h>

#include <cerrno>
#include <utility>

namespace muster::launcher {

Outlet::Outlet(EventLoop& loop, os::FileDescriptor fd, Callback on_drained)
    : watch_(loop, std::move(fd)), on_drained_(std::move(on_drained)) {}

void Outlet::write(std::string_view bytes) {
  const bool flush_is_due = !queued_.empty();
  queued_ += bytes;
  if (!flush_is_due) flush();
}

void Outlet::flush() {
  const ssize_t written = ::write(watch_.fd(), queued_.data(), queued_.size());
  if (written < 0 && errno != EAGAIN) {
    queued_.clear();
    return;
  }
  if (written > 0) queued_.erase(0, written);
  if (!queued_.empty()) {
    watch_.when_writable([this] { flush(); });
  } else if (on_drained_) {
    on_drained_();
  }
}

}  // namespace muster::launcher
