#pragma once

#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "runtime/data/order.h"

// The order in which a reproducible run adds up its shards: all are cut into two halves, each of those again,
// and so on, and the sum of a run of shards is that of its first half plus that of its second. The number of
// ranks decides only who adds: the rank that has the run's first shard. The order must never change.
namespace muster::parallel {

/// Where a run is odd, the first half has one more.
inline std::pair<data::Span, data::Span> halves_of(data::Span shards) {
  return {data::shard_of(shards, 0, 2), data::shard_of(shards, 1, 2)};
}

/// The sums that a rank holds, of runs of shards that follow each other. Two are added as soon as they are
/// the halves of one, so their number stays within twice the depth of the tree.
template <typename Sum>
class PartialSums {
 public:
  explicit PartialSums(std::int64_t shards) : all_{0, shards} {}

  void push_back(data::Span shards, Sum sum) {
    for (; !held_.empty() && are_halves(held_.back().shards, shards); held_.pop_back()) {
      held_.back().sum += sum;
      sum = std::move(held_.back().sum);
      shards = {held_.back().shards.first, held_.back().shards.count + shards.count};
    }
    held_.push_back({shards, std::move(sum)});
  }

  Sum pop_front() {
    Sum sum = std::move(held_.front().sum);
    held_.pop_front();
    return sum;
  }

  std::size_t size() const { return held_.size(); }
  void clear() { held_.clear(); }

 private:
  struct Held {
    data::Span shards;
    Sum sum;
  };

  bool are_halves(data::Span left, data::Span right) const {
    for (data::Span run = all_; run.count > 1;) {
      const auto [first, second] = halves_of(run);
      if (second.first == right.first) return first.count == left.count && second.count == right.count;
      run = right.first < second.first ? first : second;
    }
    return false;
  }

  data::Span all_;
  std::deque<Held> held_;
};

/// A rank gives the first of its PartialSums to a lower rank, of whose it becomes the last.
struct Handover {
  data::Span shards;
  int from;
  int to;
};

/// All handovers that leave the whole sum with rank 0, in an order in which each rank can do its own.
inline std::vector<Handover> plan_handovers(std::int64_t shards, int ranks) {
  std::vector<int> owners;
  for (int rank = 0; rank < ranks; ++rank)
    owners.insert(owners.end(), data::shard_of({0, shards}, rank, ranks).count, rank);
  std::vector<Handover> plan;
  const auto add_up = [&](const auto& again, data::Span run) -> void {
    if (run.count == 1) return;
    const auto [first, second] = halves_of(run);
    again(again, first);
    again(again, second);
    if (owners[second.first] != owners[first.first])
      plan.push_back({second, owners[second.first], owners[first.first]});
  };
  add_up(add_up, {0, shards});
  return plan;
}

}  // namespace muster::parallel
