#pragma once

#include <chrono>
#include <string>
#include <utility>

#include <muster/engine.h>

namespace muster {

struct ProgressBarOptions {
  /// Without a terminal, the time between the plain lines that stand in for the bar.
  std::chrono::milliseconds line_interval = std::chrono::seconds(10);
  /// For an engine that runs within another: shown in place of the epoch, and no line is logged at its end.
  std::string label{};
};

/// Shows an engine's step, recorded values, speed and time left on rank 0, and logs a line after each epoch.
class ProgressBar {
 public:
  explicit ProgressBar(ProgressBarOptions options = {}) : options_(std::move(options)) {}
  void attach_to(Engine& engine) const;

 private:
  ProgressBarOptions options_;
};

}  // namespace muster
