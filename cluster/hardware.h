#pragma once

#include <tuple>
#include <vector>

/// What a job may use of a host. A CPU is a hardware thread, by the kernel's number.
namespace muster::cluster {

struct Core {
  std::vector<int> cpus{};
  /// Counted from 0 among those that have a usable core.
  int socket = 0;
  int numa = 0;
  static auto fields(auto& self) { return std::tie(self.cpus, self.socket, self.numa); }
};

struct Gpu {
  /// Empty if that is not known.
  std::vector<int> near_cpus{};
  static auto fields(auto& self) { return std::tie(self.near_cpus); }
};

struct Hardware {
  /// In hwloc's order, within the job's cpuset. There is at least one.
  std::vector<Core> cores{};
  /// In the order in which CUDA numbers them for the ranks.
  std::vector<Gpu> gpus{};
  static auto fields(auto& self) { return std::tie(self.cores, self.gpus); }
};

}  // namespace muster::cluster
