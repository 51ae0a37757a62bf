#include "collectives/discovery/search.h"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <system_error>
#include <thread>

#include <muster/error.h>

#include "collectives/absence.h"
#include "collectives/discovery/beacon.h"
#include "collectives/discovery/sockets.h"

namespace muster::collectives::discovery {
namespace {

constexpr std::chrono::seconds kPatienceOfOneTry(3);
constexpr std::chrono::minutes kPatienceForAName(1);

std::optional<std::uint16_t> store_port_at(const std::string& address, const Whereabouts& whereabouts,
                                           std::string& obstacle) {
  for (const std::uint16_t port : whereabouts.ports) {
    const os::FileDescriptor connection = connect_to(address, port, kPatienceOfOneTry);
    if (connection) {
      if (whereabouts.job.empty()) return port;
      if (const auto store_port = Beacon::read(connection, whereabouts.job)) return store_port;
      obstacle = "another job or program listens there";
    } else {
      const int error = errno;
      obstacle = std::generic_category().message(error);
      if (error != ECONNREFUSED) break;  // out of reach at any port
    }
  }
  return std::nullopt;
}

std::optional<Endpoint> try_each(const std::vector<std::string>& addresses, const Whereabouts& whereabouts,
                                 std::string& obstacle) {
  for (const std::string& address : addresses) {
    if (const auto port = store_port_at(address, whereabouts, obstacle)) return Endpoint{address, *port};
  }
  return std::nullopt;
}

// A container's name resolves only once it is up. A misspelt name should not cost the whole timeout.
std::vector<std::string> await_addresses(const std::vector<std::string>& hosts,
                                         std::chrono::milliseconds timeout) {
  const auto deadline =
      std::chrono::steady_clock::now() + std::min<std::chrono::milliseconds>(timeout, kPatienceForAName);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(250))) {
    try {
      return addresses_of(hosts);
    } catch (const Error&) {
      if (std::chrono::steady_clock::now() >= deadline) throw;
    }
  }
}

}  // namespace

Endpoint search(const Whereabouts& whereabouts, std::chrono::milliseconds timeout) {
  using std::chrono::milliseconds;
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  const std::vector<std::string> addresses = await_addresses(whereabouts.hosts, timeout);
  for (milliseconds pause(1);; pause = std::min(2 * pause, milliseconds(50))) {
    std::string obstacle;
    if (const auto found = try_each(addresses, whereabouts, obstacle)) {
      // Rank 0 may have begun to listen in mid-round, yet all ranks should come over the same network.
      return found->address == addresses.front()
                 ? *found
                 : try_each(addresses, whereabouts, obstacle).value_or(*found);
    }
    if (std::chrono::steady_clock::now() >= deadline) {
      const bool one_place = whereabouts.hosts.size() == 1 && whereabouts.ports.size() == 1;
      throw PeerError(did_not_arrive({0}, timeout) + " at " + whereabouts.hosts.front() + ":" +
                      std::to_string(whereabouts.ports.front()) + (one_place ? ": " : " or elsewhere: ") +
                      obstacle);
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace muster::collectives::discovery
