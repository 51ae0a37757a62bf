#include "collectives/discovery/whereabouts.h"

#include <iterator>
#include <sstream>

#include <muster/error.h>

#include "collectives/absence.h"
#include "collectives/discovery/beacon.h"
#include "collectives/discovery/pmix_client.h"
#include "os/host.h"
#include "os/tcp.h"

namespace muster::collectives::discovery {
namespace {

/// "PORT HOST...", where port 0 stands for the job's own.
std::string notice_of(const cluster::RankEnvironment& rank0) {
  std::string notice = std::to_string(rank0.master_port) + " ";
  if (!rank0.master_address.empty()) return notice + rank0.master_address;
  // The name comes first, since it is likely to mean the one network that all hosts share.
  notice += os::host_name();
  for (const os::Interface& interface : os::interfaces()) notice += " " + interface.address;
  return notice;
}

// Rank 0's word counts even where MASTER_ADDR is set: without -x, mpirun passes that to its own host alone.
std::string exchange_notice(const cluster::RankEnvironment& environment,
                            std::chrono::milliseconds timeout) try {
  const std::string key = "muster." + environment.job;
  if (environment.rank == 0) {
    std::string notice = notice_of(environment);
    pmix::publish(key, notice, timeout);
    return notice;
  }
  if (const auto notice = pmix::look_up(key, timeout)) return *notice;
  throw PeerError(did_not_arrive({0}, timeout) + " at mpirun's PMIx server");
} catch (const pmix::Unavailable& error) {
  if (!environment.master_address.empty()) return notice_of(environment);
  throw InputError(std::string("cannot find the host of rank 0 through PMIx: ") + error.what() +
                   "; name it with `mpirun -x MASTER_ADDR=HOST`");
}

}  // namespace

Whereabouts whereabouts_of(const cluster::RankEnvironment& environment, std::chrono::milliseconds timeout) {
  const bool one_host = environment.local_size == environment.world_size;
  std::vector<std::string> hosts = environment.hosts_of_rank0;
  std::uint16_t port = environment.master_port;
  if (environment.launcher == cluster::Launcher::Mpirun && !one_host) {
    std::istringstream notice(exchange_notice(environment, timeout));
    notice >> port;
    hosts.assign(std::istream_iterator<std::string>(notice), {});
  } else if (!environment.master_address.empty()) {
    hosts = {environment.master_address};
  } else if (one_host) {
    hosts = {os::kLoopback};
  }
  return {hosts, port != 0 ? std::vector{port} : Beacon::ports_of(environment.job), environment.job};
}

}  // namespace muster::collectives::discovery
