#pragma once

#include <muster/communicator.h>

#include "collectives/channel.h"
#include "collectives/gloo/gloo_backend.h"
#include "os/tcp.h"

namespace muster {

/// A channel between the ranks of `world`, on one host, that sends CPU tensors down the path of NCCL, with a
/// Gloo process group at its end. So all of that path but the GPU runs where there is none.
inline Communicator nccl_stand_in(const Communicator& world, std::chrono::milliseconds timeout) {
  const os::FileDescriptor reserved = os::bind_tcp(os::kLoopback, 0);
  std::string port = std::to_string(os::port_of(reserved.get()));
  world.broadcast(port);
  cluster::RankEnvironment environment = cluster::read_rank_environment(cluster::process_variables());
  environment.master_port = static_cast<std::uint16_t>(std::stoi(port));
  const auto channel = std::make_shared<collectives::Channel>(collectives::Rendezvous(environment, timeout),
                                                              collectives::ConnectOptions());
  channel->use_nccl(collectives::nccl::Route{c10::kCPU, collectives::make_gloo_group});
  return Communicator(channel);
}

}  // namespace muster
