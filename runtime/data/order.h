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

/// How an epoch is cut: into global batches, those into a shard for each rank, and the shards of one batch
/// into equally many pieces. A loader hands out the pieces, which are counted through the epoch.
class Cutting {
 public:
  struct Piece {
    Span own;
    std::int64_t on_all_ranks;
  };

  Cutting(std::int64_t samples, std::int64_t global_batch, std::int64_t ranks, std::int64_t max_piece)
      : samples_(samples), global_batch_(global_batch), ranks_(ranks), max_piece_(max_piece) {}

  std::int64_t pieces_per_batch() const { return pieces_of(batch_of(samples_, global_batch_, 0)); }

  std::int64_t pieces() const {
    const std::int64_t last = (samples_ - 1) / global_batch_;
    return last * pieces_per_batch() + pieces_of(batch_of(samples_, global_batch_, last));
  }

  /// An empty piece starts at a sample of its batch, which may stand in.
  Piece piece(std::int64_t number, std::int64_t rank) const {
    const Span batch = batch_of(samples_, global_batch_, number / pieces_per_batch());
    const auto piece_of = [&](std::int64_t owner) {
      return shard_of(shard_of(batch, owner, ranks_), number % pieces_per_batch(), pieces_of(batch));
    };
    const std::int64_t larger =
        batch.count % ranks_;  // so many ranks have rank 0's share, the rest the last's
    const Span own = piece_of(rank);
    return {own.count > 0 ? own : Span{batch.first, 0},
            larger * piece_of(0).count + (ranks_ - larger) * piece_of(ranks_ - 1).count};
  }

 private:
  std::int64_t pieces_of(Span batch) const {
    return max_piece_ == 0 ? 1 : (shard_of(batch, 0, ranks_).count - 1) / max_piece_ + 1;
  }

  std::int64_t samples_;
  std::int64_t global_batch_;
  std::int64_t ranks_;
  std::int64_t max_piece_;
};

}  // namespace muster::data
