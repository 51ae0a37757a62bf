#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include <muster/engine.h>
#include <muster/score.h>

namespace muster {

struct EarlyStoppingOptions {
  /// The run stops when so many scores in a row have been no better than the best.
  std::int64_t patience = 3;
  /// A score is better only by more than this.
  double min_delta = 0;
};

/// Stops a run whose score no longer improves.
class EarlyStopping {
 public:
  explicit EarlyStopping(Score score, EarlyStoppingOptions options = {});
  void attach_to(Engine& engine) const;

 private:
  Score score_;
  EarlyStoppingOptions options_;
};

struct TimeLimitOptions {
  /// Suspends the run when this job has run for so long. A restart by the launcher counts as the same job.
  std::optional<std::chrono::duration<double>> per_job{};
  /// Stops the run when all its jobs together have run for so long.
  std::optional<std::chrono::duration<double>> total{};
};

/// Ends a run with the first step that is over a limit, by rank 0's clock. Time counts from Event::Started,
/// less what a crash has undone.
class TimeLimit {
 public:
  explicit TimeLimit(TimeLimitOptions options);
  void attach_to(Engine& engine) const;

 private:
  TimeLimitOptions options_;
};

}  // namespace muster
