#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include <muster/batch_plan.h>
#include <muster/engine.h>
#include <muster/score.h>

namespace muster {

/// A place in a run, counted from its start in ScheduleOptions::unit. The first step is at 0.
struct SchedulePoint {
  double now = 0;
  double start = 0;             ///< where the warm-up ends; `now` is never before it
  std::optional<double> end{};  ///< the schedule's length, if that is known
};

/// Gives the factor by which the optimizer's own learning rates are multiplied.
using Schedule = std::function<double(const SchedulePoint&)>;

// These throw InputError for a wrong argument.
namespace schedules {

Schedule constant();
/// Straight lines between (place, factor) points, and level before the first and after the last.
Schedule piecewise_linear(std::vector<std::pair<double, double>> points);
/// 1, multiplied by `factor` at each milestone.
Schedule multi_step(std::vector<double> milestones, double factor = 0.1);
/// A straight line from 1 at the start to `last` at the end.
Schedule linear(double last = 0);
/// Half a cosine wave from 1 at the start to `last` at the end.
Schedule cosine(double last = 0);

}  // namespace schedules

/// Lowers the rate when a score no longer improves, as PyTorch's ReduceLROnPlateau does.
struct Plateau {
  Score score;
  double factor = 0.1;
  /// So many scores in a row may be no better than the best; the next lowers the rate.
  std::int64_t patience = 10;
  /// A score is better only by more than this fraction of the best.
  double threshold = 1e-4;
  /// Scores after a lowering that do not count against the patience.
  std::int64_t cooldown = 0;
  /// The lowerings together multiply the rate by no less than this.
  double min_factor = 0;
};

enum class ScheduleUnit { Epoch, Step };

struct ScheduleOptions {
  /// What the schedule's places, `warm_up` and `length` count.
  ScheduleUnit unit = ScheduleUnit::Epoch;
  /// Changes the rate only when an epoch starts, and not at every step.
  bool once_per_epoch = false;
  /// For so long the factor moves in a line from `warm_up_from` times the schedule's at that place, to it.
  double warm_up = 0;
  double warm_up_from = 0;
  /// By default the run's limit in `unit`, or else its other limit.
  std::optional<double> length{};
  /// Multiplies the schedule. Scores during a warm-up are left out.
  std::optional<Plateau> plateau{};
  /// Multiplies the schedule: see plan_batch().
  RateScaling scaling{};
};

/// Sets an optimizer's learning rates before each step of an engine. The rates that the groups have when it
/// is attached are those that the schedule multiplies. Checkpoints keep the state of a plateau. A run that is
/// resumed with other rates, or another length, follows those, with a notice.
class Scheduler {
 public:
  /// `optimizer` must outlive the engine. Throws InputError for a wrong option.
  Scheduler(torch::optim::Optimizer& optimizer, Schedule schedule, ScheduleOptions options = {});
  void attach_to(Engine& engine) const;

 private:
  torch::optim::Optimizer& optimizer_;
  Schedule schedule_;
  ScheduleOptions options_;
};

}  // namespace muster
