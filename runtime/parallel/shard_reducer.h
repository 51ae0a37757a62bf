#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include <muster/detail/feed.h>
#include <muster/world.h>

#include "runtime/parallel/replicas.h"
#include "runtime/parallel/shard_tree.h"

namespace muster::parallel {

/// What Reducer is to other runs, for a reproducible one: it makes a step's gradients and buffers of those of
/// its shards, with the same bits on any number of ranks.
///
/// Each shard's gradients, times its weight, go into one flat tensor. Those are added as shard_tree.h says,
/// and by the ranks themselves: a back end only carries bytes. Every shard starts from the buffers that the
/// global batch found, and those that shard 0 leaves are kept.
class ShardReducer {
 public:
  /// Collective.
  ShardReducer(std::vector<NamedTensor> parameters, std::vector<NamedTensor> buffers, const World& world,
               Communicator channel);
  ShardReducer(const ShardReducer&) = delete;
  ShardReducer& operator=(const ShardReducer&) = delete;
  ~ShardReducer();

  /// Calls `forward_and_backward` for the world's current batch, unless that is a stand-in. After the step's
  /// last batch, each `.grad` is the mean over all its samples. Collective.
  void train_on_batch(const detail::BatchPlace& place, const std::function<void()>& forward_and_backward);

  /// Throws InputError: a loop of the user's would take each shard for a step.
  [[noreturn]] static void refuse_other_loops();

 private:
  void pair_up();
  at::Tensor slot(const at::Tensor& sum, std::size_t parameter) const;
  at::Tensor uses_in(const at::Tensor& sum) const;
  void begin_step();
  void begin_shard(std::int64_t shard);
  void take_gradients(double weight);
  void end_shard(std::int64_t shard);
  void hand_sums_over();
  void end_batch();
  void end_step();

  std::vector<NamedTensor> parameters_;
  std::vector<NamedTensor> buffers_;
  const World& world_;
  Communicator channel_;
  data::Span own_shards_;
  std::vector<Handover> handovers_;    // that this rank takes part in
  std::map<int, Communicator> pairs_;  // by the other rank

  // A sum holds the gradients, then for each the number of batches that have given it, then their weight.
  at::TensorOptions sum_options_;
  std::vector<std::int64_t> offsets_;  // of the gradients, and of their end
  std::int64_t sum_length_ = 0;
  at::Tensor of_shard_;
  PartialSums<at::Tensor> of_batch_;
  at::Tensor of_step_;  // on rank 0

  std::vector<bool> used_here_;  // by parameter, in this step
  std::vector<at::Tensor> buffers_before_batch_;
  std::vector<at::Tensor> buffers_of_shard_0_;
  std::atomic<bool> expects_gradients_ = false;
};

}  // namespace muster::parallel
