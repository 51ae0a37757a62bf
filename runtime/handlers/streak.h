#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>

#include <muster/score.h>

#include "runtime/checkpoint/entries.h"

namespace muster::handlers {

/// The best value of a score, and how many have come since.
struct Streak {
  /// A value is better only by more than `margin`.
  void add(const Score& score, double value, double margin) {
    const double gain = score.higher_is_better ? value - best : best - value;
    if (std::isfinite(value) && (std::isnan(best) || gain > margin)) {
      *this = {.best = value};
    } else {
      ++since_best;
    }
  }

  StateDict save(const Score& score) const {
    return {{key_of(score), checkpoint::number(best)}, {"since_best", checkpoint::number(since_best)}};
  }

  /// The streak of another score says nothing about this one, which then starts afresh.
  static Streak load(const StateDict& saved, const Score& score) {
    if (!saved.contains(key_of(score))) return {};
    return {checkpoint::number_in<double>(saved, key_of(score)),
            checkpoint::number_in<std::int64_t>(saved, "since_best")};
  }

  static std::string key_of(const Score& score) {
    return (score.higher_is_better ? "highest." : "lowest.") + score.metric;
  }

  double best = std::numeric_limits<double>::quiet_NaN();
  std::int64_t since_best = 0;
};

}  // namespace muster::handlers
