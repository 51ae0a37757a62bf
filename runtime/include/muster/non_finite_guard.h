#pragma once

#include <cstdint>

#include <muster/trainer.h>

namespace muster {

struct NonFiniteGuardOptions {
  /// So many bad steps in a row are skipped. The next ends the run: with 0, the first.
  std::int64_t max_skips = 0;
};

/// Keeps a step whose loss or gradients are NaN or infinite from changing the model, its buffers included,
/// and says on which rank, and where, the trouble began. To end the run it throws Error on all ranks, so the
/// last checkpoint is a good one. It records the count of skipped steps as "train/skipped_steps".
///
/// Under Float16 gradients that overflow are the LossScaler's business, until its scale is down to 2^-20.
class NonFiniteGuard {
 public:
  explicit NonFiniteGuard(NonFiniteGuardOptions options = {});
  void attach_to(Trainer& trainer) const;

 private:
  NonFiniteGuardOptions options_;
};

}  // namespace muster
