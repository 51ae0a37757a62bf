#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <muster/world.h>

#include "collectives/channel.h"

// Which device a rank computes on, and how that device's tensors travel.
namespace muster::startup {

/// The device that `wish` asks for, on a host that shows this rank `gpus` GPUs.
c10::Device choose_device(const std::string& wish, int local_rank, int gpus);

/// Chooses this rank's device, makes it the current one, and sets the options of its kernels.
c10::Device take_device(const WorldOptions& options, int local_rank, Log& log);

/// "cpu", or for example "cuda (NVIDIA H100 80GB HBM3)".
std::string describe(c10::Device device);

/// Whether NCCL carries the GPUs' tensors. `gpus` has an entry for each rank: empty for the CPU, and equal
/// for ranks that NCCL would find on one GPU, which it refuses.
bool choose_nccl(const std::string& backend, const std::vector<std::string>& gpus,
                 const std::function<void(const std::string&)>& warn);

/// Decides that with the other ranks. Collective.
std::optional<collectives::nccl::Route> route_over_nccl(const std::string& backend, c10::Device device,
                                                        const Communicator& ranks, Log& log);

}  // namespace muster::startup
