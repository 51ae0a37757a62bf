#pragma once

#include <unordered_map>

#include <ATen/ATen.h>
#include <c10/core/Event.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <muster/state_dict.h>

#include "runtime/checkpoint/pieces.h"
#include "runtime/checkpoint/tensor_bytes.h"

namespace muster::checkpoint {

/// Copies of tensors in host memory. They are queued on each GPU's current stream, so the next step's kernels
/// come after them.
class HostCopies {
 public:
  /// Reuses those of the `buffers` that fit, and leaves the copies there.
  void make(const StateDict& state, StateDict& buffers) {
    const c10::InferenceMode any_tensor_may_be_written;
    std::erase_if(buffers, [&](const auto& entry) { return !state.contains(entry.first); });
    for (const auto& [name, tensor] : state) {
      check_storable(name, tensor);
      at::Tensor& buffer = buffers[name];
      if (!same_form(buffer, tensor))
        buffer = at::empty(tensor.sizes(), at::dtype(tensor.scalar_type()).pinned_memory(!tensor.is_cpu()));
      buffer.copy_(tensor.detach(), /*non_blocking=*/true);
      if (!tensor.is_cpu()) arrivals_.try_emplace(tensor.device(), tensor.device().type());
    }
  }

  void mark_end() {
    for (auto& [device, arrival] : arrivals_)
      arrival.record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
  }

  void wait() const {
    for (const auto& [device, arrival] : arrivals_) arrival.synchronize();
  }

 private:
  std::unordered_map<c10::Device, c10::Event> arrivals_;
};

}  // namespace muster::checkpoint
