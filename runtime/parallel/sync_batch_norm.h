#pragma once

#include <optional>

#include <muster/communicator.h>

namespace muster::parallel {

/// The ranks over which a batch is normalised, and this rank's share of that batch.
struct BatchGroup {
  Communicator channel;
  double share;
};

/// While it lives, every training-mode batch norm on this thread normalises over the batch of `group`; with
/// none, over the local batch.
///
/// Replacing modules cannot do this in C++: a typed member or a Sequential keeps calling the old layer. So
/// the operator itself, aten::batch_norm, is given a kernel that looks for a scope.
class SyncBatchNormScope {
 public:
  explicit SyncBatchNormScope(std::optional<BatchGroup> group);
  SyncBatchNormScope(const SyncBatchNormScope&) = delete;
  SyncBatchNormScope& operator=(const SyncBatchNormScope&) = delete;
  ~SyncBatchNormScope();

 private:
  std::optional<BatchGroup> group_;
  const std::optional<BatchGroup>* outer_;
};

}  // namespace muster::parallel
