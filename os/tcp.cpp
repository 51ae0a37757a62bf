#include "os/tcp.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace muster::os {
namespace {

sockaddr_in endpoint(const std::string& address, std::uint16_t port) {
  sockaddr_in result{};
  result.sin_family = AF_INET;
  result.sin_port = htons(port);
  result.sin_addr.s_addr = htonl(parse_address(address).value_or(INADDR_NONE));
  return result;
}

sockaddr_in near_end(int socket) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  if (::getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    throw_errno("cannot read the address of a socket");
  }
  return address;
}

bool switch_on(const FileDescriptor& socket, int level, int option) {
  const int on = 1;
  return socket && ::setsockopt(socket.get(), level, option, &on, sizeof on) == 0;
}

}  // namespace

std::string dotted(const sockaddr_in& address) {
  std::array<char, INET_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET, &address.sin_addr, text.data(), text.size());
}

std::optional<std::uint32_t> parse_address(const std::string& text) {
  in_addr address{};
  if (::inet_pton(AF_INET, text.c_str(), &address) != 1) return std::nullopt;
  return ntohl(address.s_addr);
}

FileDescriptor bind_tcp(const std::string& address, std::uint16_t port) {
  const sockaddr_in own = endpoint(address, port);
  FileDescriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!switch_on(socket, SOL_SOCKET, SO_REUSEADDR) ||
      ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own) != 0) {
    return {};
  }
  return socket;
}

FileDescriptor connect_tcp(const std::string& address, std::uint16_t port) {
  const sockaddr_in peer = endpoint(address, port);
  FileDescriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!switch_on(socket, IPPROTO_TCP, TCP_NODELAY) ||
      (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof peer) != 0 &&
       errno != EINPROGRESS)) {
    return {};
  }
  return socket;
}

FileDescriptor accept_tcp(int listener) {
  FileDescriptor socket(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
  switch_on(socket, IPPROTO_TCP, TCP_NODELAY);
  return socket;
}

std::string address_of(int socket) { return dotted(near_end(socket)); }

std::uint16_t port_of(int socket) { return ntohs(near_end(socket).sin_port); }

}  // namespace muster::os
