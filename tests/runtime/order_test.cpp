#include "runtime/data/order.h"

#include <array>
#include <bit>
#include <map>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "runtime/parallel/shard_tree.h"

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

// The pieces with samples that `ranks` ranks get in an epoch, by batch, shard and micro-batch.
auto pieces_of(const Cutting& cutting, std::int64_t ranks) {
  std::map<std::array<std::int64_t, 3>, std::pair<std::int64_t, std::int64_t>> pieces;
  for (std::int64_t number = 0; number < cutting.pieces(); ++number) {
    for (std::int64_t rank = 0; rank < ranks; ++rank) {
      const Piece piece = cutting.piece(number, rank);
      const std::int64_t next = number + 1;
      RC_ASSERT(piece.ends_batch ==
                (next == cutting.pieces() || cutting.piece(next, rank).batch > piece.batch));
      if (piece.own.count == 0) continue;
      const std::array place = {piece.batch, piece.shard, piece.micro_batch};
      RC_ASSERT(pieces.try_emplace(place, piece.own.first, piece.own.count).second);
    }
  }
  return pieces;
}

RC_GTEST_PROP(Cutting, FixedShardsAreThoseOfAsManyRanks, ()) {
  const std::int64_t samples = *rc::gen::inRange(1, 100);
  const std::int64_t batch = *rc::gen::inRange(1, 40);
  const std::int64_t shards = *rc::gen::inRange(1, 12);
  const std::int64_t ranks = *rc::gen::inRange<std::int64_t>(1, shards + 1);
  const std::int64_t largest = *rc::gen::inRange(0, 5);
  RC_ASSERT(pieces_of(Cutting(samples, batch, ranks, largest, shards), ranks) ==
            pieces_of(Cutting(samples, batch, shards, largest), shards));
}

// A sum that shows its order.
struct Term {
  void operator+=(const Term& other) { text = "(" + text + "+" + other.text + ")"; }
  std::string text;
};

std::string sum_on(int ranks, std::int64_t shards) {
  const std::size_t depth = std::bit_width(static_cast<std::uint64_t>(shards - 1));
  std::vector held(ranks, parallel::PartialSums<Term>(shards));
  for (int rank = 0; rank < ranks; ++rank) {
    const Span own = shard_of({0, shards}, rank, ranks);
    for (std::int64_t shard = own.first; shard < own.first + own.count; ++shard) {
      held[rank].push_back({shard, 1}, {std::to_string(shard)});
      EXPECT_LE(held[rank].size(), std::max<std::size_t>(2 * depth, 1));
    }
  }
  std::vector<std::size_t> messages(ranks);
  for (const auto& [run, from, to] : parallel::plan_handovers(shards, ranks)) {
    held[to].push_back(run, held[from].pop_front());
    EXPECT_LE(std::max(++messages[from], ++messages[to]), 2 * depth);
  }
  for (int rank = 0; rank < ranks; ++rank) EXPECT_EQ(held[rank].size(), rank == 0 ? 1 : 0);
  return held[0].pop_front().text;
}

TEST(ShardTree, NeverChanges) {
  EXPECT_EQ(sum_on(3, 5), "(((0+1)+2)+(3+4))");
  EXPECT_EQ(sum_on(4, 6), "(((0+1)+2)+((3+4)+5))");
}

TEST(ShardTree, AddsInOneOrderOnAnyRanks) {
  for (int shards = 1; shards <= 70; ++shards) {
    const std::string alone = sum_on(1, shards);
    for (int ranks = 2; ranks <= shards; ++ranks)
      ASSERT_EQ(sum_on(ranks, shards), alone) << ranks << " ranks";
  }
}

}  // namespace
}  // namespace muster::data
