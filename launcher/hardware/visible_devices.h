#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cluster/hardware.h"
#include "launcher/hardware/nvml.h"

namespace muster::launcher {

/// The GPUs that a job may use, given the value of CUDA_VISIBLE_DEVICES if that is set. Each MIG instance
/// that it names counts as one.
std::vector<cluster::Gpu> visible_gpus(std::span<const Device> devices, std::optional<std::string_view> list);

}  // namespace muster::launcher
