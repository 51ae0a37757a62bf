#include "collectives/store.h"

#include <optional>
#include <utility>

#include <muster/error.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "collectives/admission.h"
#include "collectives/discovery/beacon.h"
#include "collectives/discovery/search.h"
#include "collectives/discovery/sockets.h"
#include "collectives/without_sigpipe.h"
#include "os/host.h"
#include "os/tcp.h"

namespace muster::collectives {
namespace {

using cluster::RankEnvironment;
using discovery::Endpoint;
using discovery::Whereabouts;
using std::chrono::milliseconds;

c10::intrusive_ptr<c10d::TCPStore> make_store(const Endpoint& endpoint, c10d::TCPStoreOptions options) {
  options.port = endpoint.port;
  options.waitWorkers = false;
  return without_sigpipe([&] { return c10::make_intrusive<c10d::TCPStore>(endpoint.address, options); });
}

/// Serves at `endpoint` alone, or with an empty address on every interface; with port 0, at any free one.
c10::intrusive_ptr<c10d::TCPStore> serve_store(const Endpoint& endpoint, milliseconds timeout) {
  const std::string place =
      endpoint.address + (endpoint.address.empty() ? "port " : ":") + std::to_string(endpoint.port);
  os::FileDescriptor listener = discovery::listen_at(endpoint.address, endpoint.port);
  if (!listener) os::throw_errno("cannot listen at " + place);
  try {
    return make_store({endpoint.address.empty() ? os::kLoopback : endpoint.address, endpoint.port},
                      {.isServer = true, .timeout = timeout, .masterListenFd = listener.release()});
  } catch (const c10::Error& error) {
    throw Error("cannot serve the rendezvous at " + place + ": " + error.what_without_backtrace());
  }
}

// Otherwise the others would wait for the whole timeout, at a host where nobody will ever listen.
void check_master_address(const Whereabouts& own_beacon) try {
  discovery::search(own_beacon, milliseconds(0));
} catch (const PeerError&) {
  throw InputError("MASTER_ADDR is '" + own_beacon.hosts.front() + "', but rank 0 is on " + os::host_name() +
                   " and cannot be reached there; correct or unset it");
}

OpenStore join_world(c10::intrusive_ptr<c10d::Store> store, const RankEnvironment& environment,
                     const std::string& address, milliseconds timeout) {
  Admission admission = admit_ranks(*store, address, environment, timeout);
  return {c10::make_intrusive<c10d::PrefixStore>(admission.prefix, std::move(store)),
          std::move(admission.local_address)};
}

OpenStore open_as_server(const RankEnvironment& environment, Whereabouts whereabouts, milliseconds timeout) {
  // A job on one host has no need to listen on every interface.
  const bool one_host = environment.local_size == environment.world_size;
  const std::string address = one_host ? discovery::addresses_of(whereabouts.hosts).front() : "";
  const bool has_beacon = !whereabouts.job.empty();
  const auto store = serve_store({address, has_beacon ? std::uint16_t{0} : environment.master_port}, timeout);
  std::optional<discovery::Beacon> beacon;
  if (has_beacon) {
    whereabouts.ports = {
        beacon.emplace(address, whereabouts.ports, whereabouts.job, store->getPort()).port()};
    if (!environment.master_address.empty()) check_master_address(whereabouts);
  }
  return join_world(store, environment, store->getHost(), timeout);
}

OpenStore open_as_client(const RankEnvironment& environment, const Whereabouts& whereabouts,
                         milliseconds timeout) {
  const Endpoint endpoint = discovery::search(whereabouts, timeout);
  try {
    return join_world(make_store(endpoint, {.timeout = timeout}), environment, endpoint.address, timeout);
  } catch (const c10::Error& error) {
    throw PeerError(std::string("lost ") + (environment.launcher_serves_store ? "torchrun" : "rank 0") +
                    " at " + endpoint.address + ":" + std::to_string(endpoint.port) + ": " +
                    error.what_without_backtrace());
  }
}

}  // namespace

OpenStore open_store(const RankEnvironment& environment, milliseconds timeout) {
  const Whereabouts whereabouts = discovery::whereabouts_of(environment, timeout);
  const bool serves = environment.rank == 0 && !environment.launcher_serves_store;
  return serves ? open_as_server(environment, whereabouts, timeout)
                : open_as_client(environment, whereabouts, timeout);
}

}  // namespace muster::collectives
