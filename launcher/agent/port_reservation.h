#pragma once

#include <cstdint>

#include "os/file_descriptor.h"

namespace muster::launcher {

/// Keeps a free TCP port for rank 0, with a socket that is bound but never listens. The kernel gives that
/// port to nobody who asks for any free one, yet a server that sets SO_REUSEADDR can bind it and listen.
class PortReservation {
 public:
  /// Throws std::system_error.
  PortReservation();

  std::uint16_t port() const { return port_; }

 private:
  os::FileDescriptor socket_;
  std::uint16_t port_ = 0;
};

}  // namespace muster::launcher
