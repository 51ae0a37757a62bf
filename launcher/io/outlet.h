#pragma once

#include <string>
#include <string_view>

#include "launcher/io/event_loop.h"

namespace muster::launcher {

/// Writes to a pipe or socket without ever blocking. SIGPIPE must be blocked.
class Outlet {
 public:
  /// `on_drained` is called whenever all that was queued has been written. If the reader has gone, it is not
  /// called, and the bytes are dropped.
  Outlet(EventLoop& loop, os::FileDescriptor fd, Callback on_drained = {});

  void write(std::string_view bytes);

 private:
  void flush();

  Watch watch_;
  Callback on_drained_;
  /// While it is not empty, a flush is due.
  std::string queued_;
};

}  // namespace muster::launcher
