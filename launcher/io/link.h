#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cluster/link_messages.h"
#include "launcher/io/event_loop.h"
#include "launcher/io/outlet.h"

namespace muster::launcher {

/// The two directions of a byte stream, such as another process's stdout and stdin.
struct ByteStream {
  os::FileDescriptor in;
  os::FileDescriptor out;
};

/// One end of the link between `muster` and an agent. Destroying it closes the link.
template <class In, class Out>
class Link {
 public:
  struct Handlers {
    /// Must not destroy the link.
    std::function<void(const In&)> on_message;
    /// The last call, with a `fault` if the stream did not simply end. May destroy the link.
    std::function<void(const std::optional<std::string>& fault)> on_close;
  };

  Link(EventLoop& loop, ByteStream stream, Handlers handlers);

  /// Never blocks or fails. If the other end has gone, `on_close` will tell.
  void send(const Out& message);

 private:
  void receive();
  void close(const std::optional<std::string>& fault);

  Watch in_;
  Outlet out_;
  Handlers handlers_;
  /// The start of a frame that has not arrived in full.
  std::string received_;
};

using LinkToAgent = Link<cluster::FromAgent, cluster::ToAgent>;
using LinkToSupervisor = Link<cluster::ToAgent, cluster::FromAgent>;

}  // namespace muster::launcher
