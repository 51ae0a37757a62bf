#include "collectives/discovery/beacon.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <random>
#include <system_error>

#include <muster/error.h>

#include "collectives/discovery/sockets.h"

namespace muster::collectives::discovery {
namespace {

std::string greeting_of(const std::string& job) { return "muster " + job + " is at port "; }

void answer_callers(int listener, const std::string& message) {
  while (true) {
    const os::FileDescriptor caller(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    if (caller) {
      ::send(caller.get(), message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    } else if (errno == EINVAL) {
      return;  // the listener has been shut down
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));  // short of descriptors, say
    }
  }
}

}  // namespace

std::vector<std::uint16_t> Beacon::ports_of(const std::string& job) {
  constexpr std::uint32_t kLowest = 20000;
  constexpr std::uint32_t kSpan = 9000;
  std::array<std::uint32_t, 8> draws{};
  std::seed_seq(job.begin(), job.end())
      .generate(draws.begin(), draws.end());  // the same with any C++ library
  std::vector<std::uint16_t> ports;
  ports.reserve(draws.size());
  for (const std::uint32_t draw : draws) ports.push_back(static_cast<std::uint16_t>(kLowest + draw % kSpan));
  return ports;
}

std::optional<std::uint16_t> Beacon::read(const os::FileDescriptor& connection, const std::string& job) {
  const std::string greeting = greeting_of(job);
  std::string heard(greeting.size() + sizeof "65535", '\0');
  ::recv(connection.get(), heard.data(), heard.size(), MSG_WAITALL);
  if (!heard.starts_with(greeting)) return std::nullopt;
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(&heard[greeting.size()], &heard.back(), port);
  return error == std::errc() && *end == '\n' ? std::optional(port) : std::nullopt;
}

Beacon::Beacon(const std::string& address, const std::vector<std::uint16_t>& ports, const std::string& job,
               std::uint16_t store_port) {
  for (auto port = ports.begin(); !listener_ && port != ports.end(); ++port) {
    port_ = *port;
    listener_ = listen_at(address, port_);
  }
  if (!listener_) {
    const std::string cause = std::generic_category().message(errno);
    throw Error("cannot listen at port " + std::to_string(port_) + ": " + cause +
                (ports.size() == 1 ? "; change or unset MASTER_PORT" : "; give a free one in MASTER_PORT"));
  }
  answering_ =
      std::thread(answer_callers, listener_.get(), greeting_of(job) + std::to_string(store_port) + "\n");
}

Beacon::~Beacon() {
  ::shutdown(listener_.get(), SHUT_RDWR);
  answering_.join();
}

}  // namespace muster::collectives::discovery
