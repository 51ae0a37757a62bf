#pragma once

#include <muster/data_loader.h>

namespace muster::data {

/// Queues the copy of a batch to `device`. It goes from pinned memory, since any other would wait for the
/// GPU.
inline void move_to(c10::Device device, Batch& batch) {
  for (at::Tensor* tensor : {&batch.data, &batch.target}) {
    if (!tensor->defined() || tensor->device() == device) continue;
    const bool pin = tensor->is_cpu() && tensor->layout() == at::kStrided;
    *tensor = (pin ? tensor->pin_memory() : *tensor).to(device, tensor->scalar_type(), /*non_blocking=*/pin);
  }
}

}  // namespace muster::data
