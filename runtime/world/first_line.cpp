#include "runtime/world/first_line.h"

#include <cstdlib>
#include <string>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "os/host.h"
#include "runtime/world/device.h"
#include "runtime/world/infiniband.h"

namespace muster::startup {
namespace {

struct Network {
  std::string name;
  std::string warning{};
};

std::string counted(std::int64_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

Network network_of_gloo(const std::string& own_address) {
  const char* chosen = std::getenv("GLOO_SOCKET_IFNAME");
  if (chosen && *chosen != '\0') return {std::string("TCP on ") + chosen};
  for (const auto& [name, address] : os::interfaces()) {
    if (address == own_address) return {"TCP on " + name};
  }
  return {"TCP from " + own_address};
}

Network network_of_nccl(const Communicator& ranks) {
  const Infiniband own = find_infiniband(cluster::process_variables());
  const std::vector<std::string> reasons = ranks.all_gather(own.why_unused);
  for (std::size_t rank = 0; rank < reasons.size(); ++rank) {
    if (reasons[rank].empty()) continue;
    return {"TCP", c10::str("the host of rank ", rank,
                            " has InfiniBand, but NCCL is not using it: ", reasons[rank])};
  }
  return {own.adapters.empty() ? "no InfiniBand" : "InfiniBand (" + own.adapters + ")"};
}

}  // namespace

void log_first_line(World& world, const collectives::Rendezvous& ranks) {
  const Communicator& channel = world.communicator();
  const std::string_view backend = channel.backend(world.device());
  // NCCL connects at its first operation. A fault there is better seen now than after the data has been read.
  if (backend == "nccl") channel.all_reduce(at::zeros({1}, world.device()));

  std::string line = counted(world.size(), "rank") + " on " + describe(world.device());
  if (world.size() > 1) line += " over " + std::string(backend);
  Network network;
  if (const std::ptrdiff_t hosts = std::ssize(ranks.ranks_by_host()); hosts > 1) {
    if (backend == "nccl") {
      network = network_of_nccl(channel);
    } else {
      network =
          backend == "mpi" ? Network{"MPI's choice of network"} : network_of_gloo(ranks.local_address());
    }
    line += ", " + counted(hosts, "host") + ", " + network.name;
  }
  line += ", " + counted(at::get_num_threads(), "thread") + " a rank, seed " + std::to_string(world.seed());
  if (const int shards = world.reproducible_shards(); shards > 0)
    line += ", reproducible in " + counted(shards, "shard") + " (batch norm is local to each)";
  if (world.restart_count() > 0) line += ", restart " + std::to_string(world.restart_count());
  world.log().info(line);
  if (!network.warning.empty()) world.log().warn(network.warning);
}

}  // namespace muster::startup
