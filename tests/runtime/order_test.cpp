#include "runtime/data/order.h"

#include <map>
#include <vector>

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

namespace muster::data {
namespace {

std::vector<std::int64_t> order_of(std::int64_t size, std::uint64_t seed) {
  const Shuffle shuffle(size, Random{seed});
  std::vector<std::int64_t> order(size);
  for (std::int64_t position = 0; position < size; ++position) order[position] = shuffle[position];
  return order;
}

TEST(Random, IsSplitMix64) {
  // The empty key takes the first value of the stream from 0 as its state.
  Random random({});
  EXPECT_EQ(random(), 0xa706dd2f4d197e6fU);
}

RC_GTEST_PROP(Shuffle, HasEverySampleOnce, (std::uint64_t seed)) {
  std::vector<std::int64_t> order = order_of(*rc::gen::inRange(1, 5000), seed);
  std::ranges::sort(order);
  for (std::int64_t position = 0; position < std::ssize(order); ++position)
    RC_ASSERT(order[position] == position);
}

TEST(Shuffle, GivesEveryOrderOfFourAboutEquallyOften) {
  std::map<std::vector<std::int64_t>, double> seen;
  for (std::uint64_t seed = 0; seed < 24'000; ++seed) ++seen[order_of(4, seed)];
  double chi_square = 0;
  for (const auto& [order, count] : seen) chi_square += (count - 1000) * (count - 1000) / 1000;
  EXPECT_EQ(seen.size(), 24U);
  EXPECT_LT(chi_square, 49.7);  // the 99.9th percentile, at 23 degrees of freedom
}

TEST(Shuffle, NeedsNoMemoryForAHugeDataset) {
  constexpr std::int64_t kSize = (std::int64_t{1} << 62) + 1;
  EXPECT_THAT(Shuffle(kSize, Random{1})[kSize - 1], testing::AllOf(testing::Ge(0), testing::Lt(kSize)));
}

RC_GTEST_PROP(Shards, CoverTheBatchAndDifferByOneAtMost, ()) {
  const Span batch{*rc::gen::inRange(0, 1000), *rc::gen::inRange(1, 600)};
  const int ranks = *rc::gen::inRange(1, 70);
  const std::int64_t largest = shard_of(batch, 0, ranks).count;
  std::int64_t next = batch.first;
  for (int rank = 0; rank < ranks; ++rank) {
    const Span shard = shard_of(batch, rank, ranks);
    RC_ASSERT(shard.first == next);
    RC_ASSERT(shard.count == largest || shard.count == largest - 1);
    next += shard.count;
  }
  RC_ASSERT(next == batch.first + batch.count);
}

RC_GTEST_PROP(Cutting, GivesEveryRankItsShardInPiecesThatFit, ()) {
  const std::int64_t samples = *rc::gen::inRange(1, 200);
  const std::int64_t batch = *rc::gen::inRange(1, 80);
  const std::int64_t ranks = *rc::gen::inRange(1, 10);
  const std::int64_t largest = *rc::gen::inRange(0, 12);
  const Cutting cutting(samples, batch, ranks, largest);
  std::vector<int> seen(samples);
  for (std::int64_t number = 0; number < cutting.pieces(); ++number) {
    const Span whole = batch_of(samples, batch, number / cutting.pieces_per_batch());
    std::int64_t on_all_ranks = 0;
    for (std::int64_t rank = 0; rank < ranks; ++rank) {
      const Span own = cutting.piece(number, rank).own;
      const Span home = own.count > 0 ? shard_of(whole, rank, ranks) : whole;
      RC_ASSERT(own.first >= home.first &&
                own.first + std::max<std::int64_t>(own.count, 1) <= home.first + home.count);
      RC_ASSERT(largest == 0 || own.count <= largest);
      RC_ASSERT(rank > 0 || own.count > 0);
      for (std::int64_t i = 0; i < own.count; ++i) ++seen[own.first + i];
      on_all_ranks += own.count;
    }
    RC_ASSERT(cutting.piece(number, 0).on_all_ranks == on_all_ranks);
  }
  RC_ASSERT(seen == std::vector<int>(samples, 1));
}

}  // namespace
}  // namespace muster::data
