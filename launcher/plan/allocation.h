#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/plan/hostfile.h"
#include "launcher/plan/plan.h"

namespace muster::launcher {

/// The hosts that a batch system has given the job.
struct Allocation {
  /// Slurm, PBS or LSF.
  std::string system;
  /// Each with its slots. A host may come more than once.
  std::vector<HostEntry> hosts{};
  /// Whether the slots are only the system's default, to which a host's GPUs are preferred.
  bool gpus_first = false;
  /// Slurm's name for this host, if Slurm started this process on it.
  std::string own_node{};

  bool is_slurm() const { return system == "Slurm"; }
};

/// Throws InputError if the system's variables or files are wrong.
std::optional<Allocation> read_allocation(const Surroundings& surroundings);

/// Throws InputError if srun has started several copies of `muster`. Only that of task 0 has a message.
void refuse_copies_by_srun(const cluster::Variables& environment);

}  // namespace muster::launcher
