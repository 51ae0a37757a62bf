#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace muster::launcher {

/// A GPU as NVML shows it.
struct Device {
  /// `GPU-...`
  std::string uuid;
  std::vector<int> near_cpus{};
  /// If it is in MIG mode, the UUIDs of its instances: `MIG-...`.
  std::optional<std::vector<std::string>> instances{};
};

/// The GPUs that this process may use, in the order of their PCI addresses; nothing if NVML is not installed
/// or finds no driver. Once started, the library may keep threads, so a child process asks it, and
/// this one must have a single thread. Throws Error if the child gives no answer in time, as when a driver
/// hangs.
std::optional<std::vector<Device>> query_nvml(std::chrono::milliseconds patience = std::chrono::seconds(30));

}  // namespace muster::launcher
