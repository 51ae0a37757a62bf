#pragma once

#include <string>
#include <vector>

#include "cluster/rank_environment.h"
#include "launcher/plan/command_line.h"

namespace muster::launcher {

inline constexpr int kMaxRanksPerHost = 4096;

/// Which rank runs where.
struct Placement {
  struct Host {
    std::string name;
    /// In the order of their local ranks. There is at least one.
    std::vector<int> ranks;
  };

  /// Rank 0 runs on the first.
  std::vector<Host> hosts;
  /// The address at which all hosts reach the first.
  std::string master_address;

  int world_size() const;
};

/// All that planning needs to know of the place where `muster` was started.
struct Surroundings {
  std::string host_name;
  int cores;
  cluster::Variables environment;
};

/// A job, ready to be run.
struct Plan {
  Placement placement;
  Policy policy;
  std::vector<std::string> command;
  /// What the environments of all ranks start from.
  cluster::Variables environment;
};

/// Throws InputError if the ranks cannot be placed.
Plan make_plan(const CommandLine& line, const Surroundings& surroundings);

}  // namespace muster::launcher
