#pragma once

#include <cstdint>

#include <muster/engine.h>

namespace muster {

struct ProfilerOptions {
  /// Epochs between reports; with 0, there is only the one at the end.
  std::int64_t every_epochs = 0;
};

/// Logs Engine::profile() as a table, summed over all the jobs of a run: rank 0's times, and for data, step
/// and waiting also the rank that took longest.
class Profiler {
 public:
  explicit Profiler(ProfilerOptions options = {});
  void attach_to(Engine& engine) const;

 private:
  ProfilerOptions options_;
};

}  // namespace muster
