#pragma once

#include <span>
#include <string>
#include <vector>

#include <muster/error.h>

#include "cluster/hardware.h"
#include "launcher/plan/plan.h"

namespace muster::launcher {

inline constexpr int kMaxRanksPerHost = 4096;

/// There are too few slots, at least when GPUs are counted.
class Shortage : public InputError {
 public:
  using InputError::InputError;
};

/// Which rank runs where.
struct Placement {
  struct Rank {
    int number;
    /// Its index in Plan::programs.
    int program = 0;
    /// The CPUs to which it is bound; none, if it is not.
    std::vector<int> cpus{};
    /// Its share of the cores, at least 1: the value for OMP_NUM_THREADS.
    int threads = 1;
  };

  /// For each of Plan::hosts its ranks, in rising order, which is that of their local ranks. It may have
  /// none.
  std::vector<std::vector<Rank>> by_host{};
  /// For the user, such as that slots were counted by cores.
  std::vector<std::string> notices{};
};

/// `hardware` is that of each of Plan::hosts. Throws InputError if the ranks cannot be placed.
Placement place(const Plan& plan, std::span<const cluster::Hardware> hardware);

/// The text of --display-map and --dry-run, in whole lines.
std::string describe_map(const Plan& plan, const Placement& placement);
/// The text of --report-bindings: a line for each rank.
std::string describe_bindings(const Plan& plan, const Placement& placement);

/// What --dry-run prints, as text or JSON. It asks no other host, so it takes each to have this one's
/// hardware, and says so where that matters. Throws InputError.
std::string dry_run(const Plan& plan, const cluster::Hardware& local);

}  // namespace muster::launcher
