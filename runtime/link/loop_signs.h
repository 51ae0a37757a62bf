#pragma once

#include <cstdint>
#include <optional>

#include "cluster/vital_signs.h"

namespace muster::link {

/// Shows a loop over batches in the vitals, while it lives.
class LoopSigns {
 public:
  /// The loop asks for a batch, which ends the step before. `number` counts from 1 over all epochs, if the
  /// loop knows it. A loop that is not `learning` is a validation.
  void fetching(bool learning, std::optional<std::int64_t> number = {});
  void fetched();
  /// The loop has done the step of its last batch.
  void ran_out();

 private:
  std::optional<cluster::InPhase> phase_;
};

}  // namespace muster::link
