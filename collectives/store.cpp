#include "collectives/store.h"

#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <system_error>
#include <thread>

#include <muster/error.h>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "collectives/absence.h"
#include "collectives/without_sigpipe.h"
#include "os/file_descriptor.h"

namespace muster::collectives {
namespace {

using cluster::RankEnvironment;
using std::chrono::milliseconds;
using Addresses = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

std::string master_of(const RankEnvironment& environment) {
  return environment.master_address + ":" + std::to_string(environment.master_port);
}

Addresses resolve_master(const RankEnvironment& environment) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const std::string port = std::to_string(environment.master_port);
  if (const int error = ::getaddrinfo(environment.master_address.c_str(), port.c_str(), &hints, &found)) {
    throw Error("cannot look up MASTER_ADDR '" + environment.master_address + "': " + ::gai_strerror(error));
  }
  return {found, &::freeaddrinfo};
}

// Left to itself, the store listens on every interface. A job on one host has no need of that.
os::FileDescriptor listen_at_master(const RankEnvironment& environment) {
  const Addresses address = resolve_master(environment);
  os::FileDescriptor socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(socket.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    os::throw_errno("cannot listen at " + master_of(environment));
  }
  return socket;
}

std::string local_address_of(const os::FileDescriptor& socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  std::array<char, NI_MAXHOST> text{};
  if (::getsockname(socket.get(), address, &length) != 0 ||
      ::getnameinfo(address, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    os::throw_errno("cannot find this rank's address");
  }
  return text.data();
}

// Waits until rank 0 listens, and returns the address from which it was reached. The store would retry by
// itself, but so slowly that a rank which starts before rank 0 would hold up every restart.
std::string await_master(const RankEnvironment& environment, milliseconds timeout) {
  const Addresses addresses = resolve_master(environment);
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  const timeval limit_of_one_try{.tv_sec = 3, .tv_usec = 0};
  for (milliseconds pause(1);; pause = std::min(2 * pause, milliseconds(50))) {
    int error = 0;
    for (const addrinfo* address = addresses.get(); address; address = address->ai_next) {
      const os::FileDescriptor socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
      ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit_of_one_try, sizeof limit_of_one_try);
      if (::connect(socket.get(), address->ai_addr, address->ai_addrlen) == 0)
        return local_address_of(socket);
      error = errno == EINPROGRESS ? ETIMEDOUT : errno;
    }
    if (std::chrono::steady_clock::now() >= deadline) {
      throw PeerError(did_not_arrive({0}, timeout) + " at " + master_of(environment) + ": " +
                      std::generic_category().message(error));
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

OpenStore open_store(const RankEnvironment& environment, milliseconds timeout) {
  const bool serves = environment.rank == 0;
  c10d::TCPStoreOptions options;
  options.port = environment.master_port;
  options.isServer = serves;
  options.waitWorkers = false;
  options.timeout = timeout;
  if (serves && environment.local_size == environment.world_size) {
    options.masterListenFd = listen_at_master(environment).release();
  }
  OpenStore open;
  if (!serves) open.local_address = await_master(environment, timeout);
  try {
    open.store = without_sigpipe(
        [&] { return c10::make_intrusive<c10d::TCPStore>(environment.master_address, options); });
  } catch (const c10::Error& error) {
    const std::string problem = master_of(environment) + ": " + error.what_without_backtrace();
    if (serves) throw Error("cannot serve the rendezvous at " + problem);
    throw PeerError("lost rank 0 at " + problem);
  }
  if (serves) open.local_address = await_master(environment, timeout);
  return open;
}

}  // namespace muster::collectives
