#include "launcher/network/port_reservation.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <string>

#include "os/tcp.h"

namespace muster::launcher {
namespace {

/// Two reservations could both bind one port, so each also takes a name for it, in the abstract namespace.
os::FileDescriptor claim(std::uint16_t port) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  ("muster-port-" + std::to_string(port)).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  os::FileDescriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket || ::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) return {};
  return socket;
}

}  // namespace

PortReservation::PortReservation(cluster::PortRange range, std::uint16_t previous) {
  const int count = range.last - range.first + 1;
  const int start = previous >= range.first && previous <= range.last ? previous - range.first + 1 : 0;
  for (int i = 0; i < count; ++i) {
    if (try_port(static_cast<std::uint16_t>(range.first + (start + i) % count))) return;
    if (errno != EADDRINUSE) break;
  }
  const std::string among = " from " + std::to_string(range.first) + " to " + std::to_string(range.last);
  os::throw_errno("cannot reserve a port" + (range.first == 0 ? "" : among));
}

bool PortReservation::try_port(std::uint16_t port) {
  socket_ = os::bind_tcp(os::kAllInterfaces, port);
  if (!socket_) return false;
  port_ = os::port_of(socket_.get());
  claim_ = claim(port_);
  return claim_ || port == 0;
}

}  // namespace muster::launcher
