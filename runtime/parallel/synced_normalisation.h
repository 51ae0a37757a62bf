#pragma once

#include <functional>

#include <muster/communicator.h>

namespace muster::parallel {

/// The ranks over which a batch is normalised, and this rank's share of the global batch.
struct BatchGroup {
  Communicator channel;
  double share;
  /// Called before each exchange of the backward pass.
  std::function<void()> before_backward;
};

struct BatchNormTensors {
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
};

/// Training-mode batch norm over the inputs of all ranks of `group`, which may differ in size or be empty.
/// Any of the `layer`'s tensors may be undefined. Collective, and so is its backward pass: one exchange each.
at::Tensor normalise_over(const BatchGroup& group, const at::Tensor& input, const BatchNormTensors& layer,
                          double momentum, double eps);

}  // namespace muster::parallel
