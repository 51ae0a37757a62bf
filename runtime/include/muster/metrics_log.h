#pragma once

#include <filesystem>

#include <muster/engine.h>

namespace muster {

/// Has rank 0 write what an engine records to `run_folder`/metrics.jsonl: one JSON object a step, with
/// "step", "epoch" and the values. A run first drops the lines of the steps that it is going to run again.
class MetricsLog {
 public:
  explicit MetricsLog(std::filesystem::path run_folder);
  void attach_to(Engine& engine) const;

 private:
  std::filesystem::path run_folder_;
};

}  // namespace muster
