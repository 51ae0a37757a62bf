#include "launcher/network/knock.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "os/tcp.h"

namespace muster::launcher {
namespace {

/// Reads on in `token`, of which `heard` bytes have come. Returns false if it never will.
bool hear_more(int socket, const std::string& token, std::size_t& heard) {
  std::string bytes(token.size() - heard, '\0');
  const ssize_t size = ::read(socket, bytes.data(), bytes.size());
  if (size <= 0) return size < 0 && errno == EAGAIN;
  const bool matches = token.compare(heard, size, bytes, 0, size) == 0;
  if (matches) heard += size;
  return matches;
}

}  // namespace

std::vector<os::FileDescriptor> knock(const std::vector<std::string>& addresses, std::uint16_t port,
                                      const std::string& token, std::chrono::milliseconds limit,
                                      std::chrono::milliseconds afterwards) {
  using Clock = std::chrono::steady_clock;
  std::vector<os::FileDescriptor> sockets(addresses.size());
  std::vector<pollfd> awaited(addresses.size());  // poll passes over a negative descriptor
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    sockets[i] = os::connect_tcp(addresses[i], port);
    awaited[i] = {sockets[i].get(), POLLIN, 0};
  }
  std::vector<std::size_t> heard(sockets.size());
  Clock::time_point deadline = Clock::now() + limit;
  while (std::ranges::any_of(awaited, [](const pollfd& entry) { return entry.fd >= 0; })) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (left.count() <= 0) break;
    if (::poll(awaited.data(), awaited.size(), static_cast<int>(left.count())) <= 0) continue;
    for (std::size_t i = 0; i < awaited.size(); ++i) {
      if (awaited[i].revents == 0) continue;
      if (!hear_more(awaited[i].fd, token, heard[i]) || heard[i] == token.size()) awaited[i].fd = -1;
      if (heard[i] == token.size()) deadline = std::min(deadline, Clock::now() + afterwards);
    }
  }
  for (std::size_t i = 0; i < sockets.size(); ++i) {
    if (heard[i] < token.size()) sockets[i].reset();
  }
  return sockets;
}

}  // namespace muster::launcher
