#pragma once

#include <optional>

#include "runtime/parallel/synced_normalisation.h"

namespace muster::parallel {

/// While it lives, the training-mode SyncBatchNorm layers on this thread normalise over the batch of `group`,
/// and with `stock_layers` so does every other batch norm. With no group, all are local.
///
/// Replacing modules cannot do this in C++: a typed member or a Sequential keeps calling the old layer. So
/// the operator itself, aten::batch_norm, is given a kernel that looks for a scope.
class BatchNormScope {
 public:
  BatchNormScope(std::optional<BatchGroup> group, bool stock_layers);
  BatchNormScope(const BatchNormScope&) = delete;
  BatchNormScope& operator=(const BatchNormScope&) = delete;
  ~BatchNormScope();

  /// That of the innermost scope, if it has one that holds for such a layer.
  static const BatchGroup* group(bool stock_layer);

 private:
  std::optional<BatchGroup> group_;
  bool stock_layers_;
  const BatchNormScope* outer_;
};

}  // namespace muster::parallel
