#pragma once

#include <memory>
#include <optional>
#include <utility>

#include <c10/core/GradMode.h>
#include <muster/world.h>

#include "runtime/data/order.h"

namespace muster::data {

/// Tells the world, for as long as a loop over batches lasts, what the current one weighs. Then it puts back
/// the weights of a loop around this one, such as training around an evaluation.
class LoopWeights {
 public:
  explicit LoopWeights(World& world)
      : world_(world), outer_(world.weights_), outer_piece_(std::exchange(world.piece_, nullptr)) {
    ++world_.open_loops_;
  }
  LoopWeights(const LoopWeights&) = delete;
  LoopWeights& operator=(const LoopWeights&) = delete;

  ~LoopWeights() {
    --world_.open_loops_;
    world_.weights_ = may_mislead_ && world_.open_loops_ == 0 ? std::nullopt : outer_;
    world_.piece_ = world_.open_loops_ == 0 ? nullptr : outer_piece_;
  }

  /// For a shard of a batch of `samples`, which is cut as evenly as it can be.
  void set(double own, std::int64_t samples) {
    world_.weights_ = {own, static_cast<double>(samples)};
    if (samples % world_.size() != 0) note_uneven();
  }

  /// For a weight that only this rank knows. Collective.
  void exchange(double own) {
    world_.set_batch_weight(own);
    note_uneven();
  }

  /// A reproducible run must also know which shard the batch belongs to.
  void locate(const Piece& piece) {
    if (world_.reproducible_shards() > 0) world_.piece_ = std::make_shared<Piece>(piece);
  }

  static const Piece* piece_if_known(const World& world) { return world.piece_.get(); }
  static double own_if_known(const World& world) { return world.weights_ ? world.weights_->own : 0; }
  static double global_if_known(const World& world) { return world.weights_ ? world.weights_->global : 0; }

 private:
  void note_uneven() { may_mislead_ = may_mislead_ || (world_.size() > 1 && c10::GradMode::is_enabled()); }

  World& world_;
  std::optional<World::Weights> outer_;
  std::shared_ptr<const Piece> outer_piece_;
  bool may_mislead_ = false;  // whether a batch that outlives the loop would be weighted wrongly
};

}  // namespace muster::data
