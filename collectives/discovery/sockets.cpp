#include "collectives/discovery/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>

#include <muster/error.h>

namespace muster::collectives::discovery {
namespace {

using Endpoints = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

Endpoints look_up(const std::string& host, std::uint16_t port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    throw Error("cannot look up '" + host + "': " + ::gai_strerror(error));
  }
  return {found, &::freeaddrinfo};
}

std::string numeric(const sockaddr* address, socklen_t length) {
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(address, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

os::FileDescriptor socket_for(const Endpoints& endpoint, int type) {
  return os::FileDescriptor(::socket(endpoint->ai_family, type | SOCK_CLOEXEC, 0));
}

template <typename Value>
bool set_option(const os::FileDescriptor& socket, int level, int option, const Value& value) {
  return socket && ::setsockopt(socket.get(), level, option, &value, sizeof value) == 0;
}

}  // namespace

std::vector<std::string> addresses_of(const std::vector<std::string>& hosts) {
  std::vector<std::string> addresses;
  std::string problem;
  for (const std::string& host : hosts) {
    try {
      const Endpoints endpoints = look_up(host, 0);
      for (const addrinfo* endpoint = endpoints.get(); endpoint; endpoint = endpoint->ai_next) {
        const std::string address = numeric(endpoint->ai_addr, endpoint->ai_addrlen);
        if (std::ranges::count(addresses, address) == 0) addresses.push_back(address);
      }
    } catch (const Error& error) {
      problem = error.what();
    }
  }
  if (addresses.empty()) throw Error(problem + "; set MASTER_ADDR to the address of rank 0");
  return addresses;
}

bool is_loopback(const std::string& address) { return address.starts_with("127.") || address == "::1"; }

std::string address_towards(const std::string& address) {
  const Endpoints peer = look_up(address, 1);
  const os::FileDescriptor socket = socket_for(peer, SOCK_DGRAM);
  sockaddr_storage storage{};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  const bool routed = socket && ::connect(socket.get(), peer->ai_addr, peer->ai_addrlen) == 0 &&
                      ::getsockname(socket.get(), own, &length) == 0;
  return routed ? numeric(own, length) : "";
}

os::FileDescriptor listen_at(const std::string& address, std::uint16_t port) {
  Endpoints own = look_up(address.empty() ? "::" : address, port);
  os::FileDescriptor socket = socket_for(own, SOCK_STREAM);
  if (address.empty() && !set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0)) {  // a kernel without IPv6
    own = look_up("0.0.0.0", port);
    socket = socket_for(own, SOCK_STREAM);
  }
  if (!set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1) ||
      ::bind(socket.get(), own->ai_addr, own->ai_addrlen) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    return {};
  }
  return socket;
}

os::FileDescriptor connect_to(const std::string& address, std::uint16_t port, std::chrono::seconds patience) {
  const Endpoints peer = look_up(address, port);
  os::FileDescriptor socket = socket_for(peer, SOCK_STREAM);
  const timeval limit{.tv_sec = patience.count(), .tv_usec = 0};
  if (!set_option(socket, SOL_SOCKET, SO_SNDTIMEO, limit) ||
      !set_option(socket, SOL_SOCKET, SO_RCVTIMEO, limit) ||
      ::connect(socket.get(), peer->ai_addr, peer->ai_addrlen) != 0) {
    if (errno == EINPROGRESS) errno = ETIMEDOUT;
    return {};
  }
  return socket;
}

}  // namespace muster::collectives::discovery
