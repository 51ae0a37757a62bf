#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

namespace muster {

/// Scales the gradients down, all by one factor, so that their L2 norm is at most `max_norm`. Returns the
/// norm that they had, on their device: the host does not wait for it. A tied parameter counts once.
///
/// Call it after backward(), and after LossScaler::unscale. The gradients are then the same on all ranks, so
/// it needs no communication. Throws InputError unless `max_norm` is above zero.
at::Tensor clip_gradient_norm(const std::vector<at::Tensor>& parameters, double max_norm);

}  // namespace muster
