#include "launcher/supervisor/straggler_watch.h"

#include <algorithm>

#include "launcher/words.h"

namespace muster::launcher {
namespace {

using Milliseconds = std::chrono::duration<double, std::milli>;

/// Ranks are compared over spans of at least so many steps and so much time.
constexpr std::int64_t kSpanSteps = 10;
constexpr std::chrono::seconds kSpanTime{1};
/// A rank must be slow in so many in a row, by this share of a step and by more than logging costs rank 0.
constexpr int kSlowSpans = 3;
constexpr double kSlowShare = 0.2;
constexpr Milliseconds kLeastExcess{2};

}  // namespace

std::vector<StragglerWatch::Straggler> StragglerWatch::look_at(const std::vector<Sighting>& ranks) {
  tallies_.resize(ranks.size());
  std::vector<Milliseconds> own;
  std::vector<Milliseconds> whole;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const cluster::RankSigns& now = ranks[rank].signs;
    cluster::RankSigns& then = tallies_[rank].at_start;
    if (now.steps_done < then.steps_done) then = {};  // its script has gone on to another program
    const std::int64_t steps = now.steps_done - then.steps_done;
    if (steps < kSpanSteps || now.training - then.training < kSpanTime) return {};
    own.push_back(Milliseconds(now.own - then.own) / steps);
    whole.push_back(Milliseconds(now.training - then.training) / steps);
  }
  if (ranks.size() < 2) return {};

  std::vector<Milliseconds> sorted = own;
  const auto median = sorted.begin() + (std::ssize(sorted) - 1) / 2;
  std::ranges::nth_element(sorted, median);
  std::vector<Straggler> found;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    Tally& tally = tallies_[rank];
    tally.at_start = ranks[rank].signs;
    if (tally.slow_spans == kSlowSpans) continue;
    const Milliseconds excess = own[rank] - *median;
    tally.slow_spans = excess >= std::max(kLeastExcess, kSlowShare * whole[rank]) ? tally.slow_spans + 1 : 0;
    if (tally.slow_spans < kSlowSpans) continue;
    found.push_back({ranks[rank], "is steadily slower than the rest: it works for " + in_words(own[rank]) +
                                      " in each step and they for " + in_words(*median) + ", which costs " +
                                      as_percent(excess / whole[rank]) + " of the training time"});
  }
  return found;
}

}  // namespace muster::launcher
