#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include <muster/random.h>

// Which samples a rank gets. Checkpoints store only a position, so these functions must never change.
namespace muster::data {

/// A random order of `size` samples that takes no memory and no time to set up, however many they are: a
/// Feistel network over the next power of four, applied again while the result is too large.
class Shuffle {
 public:
  Shuffle(std::int64_t size, Random random)
      : size_(size), half_bits_(std::max(4, (static_cast<int>(std::bit_width(size_)) + 1) / 2)) {
    for (std::uint64_t& key : keys_) key = random();
  }

  std::int64_t operator[](std::int64_t position) const {
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    std::uint64_t value = position;
    do {
      for (const std::uint64_t key : keys_) {
        const std::uint64_t low = value & mask;
        value = (low << half_bits_) | ((value >> half_bits_) ^ (Random{key + low}() & mask));
      }
    } while (value >= size_);
    return static_cast<std::int64_t>(value);
  }

 private:
  std::uint64_t size_;
  int half_bits_;
  std::array<std::uint64_t, 8> keys_{};
};

/// Consecutive positions in an epoch's order.
struct Span {
  std::int64_t first;
  std::int64_t count;
};

inline Span batch_of(std::int64_t samples, std::int64_t global_batch, std::int64_t batch) {
  const std::int64_t first = batch * global_batch;
  return {first, std::min(global_batch, samples - first)};
}

/// Where a batch does not divide evenly, the lower ranks take one more. So rank 0's shard is never empty.
inline Span shard_of(Span batch, std::int64_t rank, std::int64_t ranks) {
  const std::int64_t each = batch.count / ranks;
  const std::int64_t rest = batch.count % ranks;
  return {batch.first + rank * each + std::min(rank, rest), each + (rank < rest ? 1 : 0)};
}

/// What a rank gets at once: its shard of a global batch, or a micro-batch of that.
struct Piece {
  Span own;  ///< if empty, it starts at a sample of its batch, which may stand in
  std::int64_t on_all_ranks;
  std::int64_t batch;
  std::int64_t shard;        ///< -1 for a rank that has done its shards of the batch, while others go on
  std::int64_t micro_batch;  ///< within the shard
  bool starts_shard;
  bool ends_shard;
  bool starts_batch;  ///< on all ranks alike, as is the next
  bool ends_batch;
};

/// How an epoch is cut: into global batches, those into shards, and the shards of one batch into equally many
/// pieces. A loader hands out the pieces, which are counted through the epoch. Each rank has one shard,
/// unless their number is fixed: it then has a run of them, and takes them in turns.
class Cutting {
 public:
  Cutting(std::int64_t samples, std::int64_t global_batch, std::int64_t ranks, std::int64_t max_piece,
          std::int64_t fixed_shards = 0)
      : samples_(samples),
        global_batch_(global_batch),
        ranks_(ranks),
        max_piece_(max_piece),
        shards_(fixed_shards > 0 ? fixed_shards : ranks),
        turns_(shards_of(0).count) {}

  std::int64_t pieces_per_batch() const { return turns_ * pieces_per_shard(0); }

  std::int64_t pieces() const {
    const std::int64_t last = (samples_ - 1) / global_batch_;
    return last * pieces_per_batch() + turns_ * pieces_per_shard(last);
  }

  Piece piece(std::int64_t number, std::int64_t rank) const {
    const std::int64_t batch = number / pieces_per_batch();
    const std::int64_t place = number % pieces_per_batch();
    const std::int64_t cuts = pieces_per_shard(batch);
    const std::int64_t turn = place / cuts;
    const std::int64_t cut = place % cuts;
    const Span whole = batch_of(samples_, global_batch_, batch);
    const auto shard_in_turn = [&](std::int64_t owner) {
      return turn < shards_of(owner).count ? shards_of(owner).first + turn : -1;
    };
    const auto samples_of = [&](std::int64_t shard) {
      const Span own = shard < 0 ? Span{0, 0} : shard_of(shard_of(whole, shard, shards_), cut, cuts);
      return own.count > 0 ? own : Span{whole.first, 0};
    };
    std::int64_t on_all_ranks = 0;
    for (std::int64_t any = 0; any < ranks_; ++any) on_all_ranks += samples_of(shard_in_turn(any)).count;
    const std::int64_t shard = shard_in_turn(rank);
    return {.own = samples_of(shard),
            .on_all_ranks = on_all_ranks,
            .batch = batch,
            .shard = shard,
            .micro_batch = cut,
            .starts_shard = shard >= 0 && cut == 0,
            .ends_shard = shard >= 0 && cut + 1 == cuts,
            .starts_batch = place == 0,
            .ends_batch = place + 1 == turns_ * cuts};
  }

  std::int64_t pieces_per_shard(std::int64_t batch) const {
    const Span largest = shard_of(batch_of(samples_, global_batch_, batch), 0, shards_);
    return max_piece_ == 0 ? 1 : (largest.count - 1) / max_piece_ + 1;
  }

 private:
  Span shards_of(std::int64_t rank) const { return shard_of({0, shards_}, rank, ranks_); }

  std::int64_t samples_;
  std::int64_t global_batch_;
  std::int64_t ranks_;
  std::int64_t max_piece_;
  std::int64_t shards_;
  std::int64_t turns_;
};

}  // namespace muster::data
