#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "launcher/supervisor/hang_watch.h"

namespace muster::launcher {

/// Finds the ranks of an attempt that are steadily slower than the rest. All ranks take the same time for a
/// step, so it compares the part of it in which they do not wait.
class StragglerWatch {
 public:
  struct Straggler {
    Sighting rank;
    /// It goes on from "rank N on HOST".
    std::string how;
  };

  /// Call it now and then. It names a rank once.
  std::vector<Straggler> look_at(const std::vector<Sighting>& ranks);

 private:
  struct Tally {
    cluster::RankSigns at_start{};
    int slow_spans = 0;
  };

  std::vector<Tally> tallies_;
};

}  // namespace muster::launcher
