#include <algorithm>
#include <cmath>
#include <numbers>

#include <muster/schedule.h>

#include "runtime/optim/schedule_checks.h"

namespace muster::schedules {
namespace {

// From 0 at the start of a schedule to 1 at its end.
double fraction_done(const SchedulePoint& point) {
  if (!point.end)
    throw InputError("this schedule needs a length, and neither the run nor the data tells one");
  if (point.now == point.start) return 0;  // also in a warm-up that outlasts the run
  return point.now >= *point.end ? 1 : (point.now - point.start) / (*point.end - point.start);
}

}  // namespace

Schedule constant() {
  return [](const SchedulePoint&) { return 1.0; };
}

Schedule piecewise_linear(std::vector<std::pair<double, double>> points) {
  if (points.empty()) throw InputError("a piecewise linear schedule needs a point");
  for (const auto& [place, factor] : points) {
    require_at_least_0("a schedule's place", place);
    require_at_least_0("a schedule's factor", factor);
  }
  constexpr auto kPlace = &std::pair<double, double>::first;
  if (!std::ranges::is_sorted(points, {}, kPlace))
    throw InputError("a schedule's points must be in the order of their places");
  return [points = std::move(points)](const SchedulePoint& point) {
    const auto next = std::ranges::upper_bound(points, point.now, {}, kPlace);
    if (next == points.begin()) return next->second;
    const auto [place, factor] = *std::prev(next);
    if (next == points.end()) return factor;
    return std::lerp(factor, next->second, (point.now - place) / (next->first - place));
  };
}

Schedule multi_step(std::vector<double> milestones, double factor) {
  require_at_least_0("a schedule's factor", factor);
  for (const double milestone : milestones) require_at_least_0("a milestone", milestone);
  return [milestones = std::move(milestones), factor](const SchedulePoint& point) {
    return std::pow(factor,
                    std::ranges::count_if(milestones, [&](double place) { return place <= point.now; }));
  };
}

Schedule linear(double last) {
  require_at_least_0("a schedule's last factor", last);
  return [last](const SchedulePoint& point) { return std::lerp(1.0, last, fraction_done(point)); };
}

Schedule cosine(double last) {
  require_at_least_0("a schedule's last factor", last);
  return [last](const SchedulePoint& point) {
    return std::lerp(last, 1.0, (1 + std::cos(std::numbers::pi * fraction_done(point))) / 2);
  };
}

}  // namespace muster::schedules
