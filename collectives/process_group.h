#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "collectives/call.h"

namespace muster::collectives {

/// Starts `call` in one of LibTorch's process groups, Gloo's or NCCL's. The tensors are as Backend::run takes
/// them, on the group's device, and not empty.
c10::intrusive_ptr<c10d::Work> issue(c10d::Backend& group, const Call& call, const at::Tensor& input,
                                     const at::Tensor& output);

}  // namespace muster::collectives
