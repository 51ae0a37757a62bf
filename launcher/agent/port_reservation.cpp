#include "launcher/agent/port_reservation.h"

#include <netinet/in.h>
#include <sys/socket.h>

namespace muster::launcher {

PortReservation::PortReservation() : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const int on = 1;
  sockaddr_in address{};  // Any port, on all interfaces.
  address.sin_family = AF_INET;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (!socket_ || ::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(socket_.get(), generic, size) != 0 || ::getsockname(socket_.get(), generic, &size) != 0) {
    os::throw_errno("cannot reserve a port for rank 0");
  }
  port_ = ntohs(address.sin_port);
}

}  // namespace muster::launcher
