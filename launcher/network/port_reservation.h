#pragma once

#include <cstdint>

#include "cluster/link_messages.h"
#include "os/file_descriptor.h"

namespace muster::launcher {

/// Keeps a free TCP port, with a socket that is bound but never listens. The kernel gives that port to nobody
/// who asks for any free one, yet a server that sets SO_REUSEADDR can bind it and listen.
class PortReservation {
 public:
  /// Takes the first free port of `range` after `previous`, going round. Throws std::system_error.
  explicit PortReservation(cluster::PortRange range, std::uint16_t previous = 0);

  std::uint16_t port() const { return port_; }

 private:
  bool try_port(std::uint16_t port);

  os::FileDescriptor claim_;
  os::FileDescriptor socket_;
  std::uint16_t port_ = 0;
};

}  // namespace muster::launcher
