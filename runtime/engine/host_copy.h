#pragma once

#include <optional>

#include <ATen/ATen.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace muster::detail {

/// A tensor on its way to the host. Reading it waits for the kernels that were queued before it was made,
/// where Tensor::item() would wait for all those queued since, and leave the device idle.
class HostCopy {
 public:
  explicit HostCopy(const at::Tensor& tensor)
      : copy_(at::empty(tensor.sizes(), at::dtype(tensor.scalar_type()).pinned_memory(!tensor.is_cpu()))) {
    copy_.copy_(tensor.detach(), /*non_blocking=*/true);
    if (tensor.is_cpu()) return;
    const c10::Device device = tensor.device();
    arrival_.emplace(device.type()).record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
  }

  double number() const {
    if (arrival_) arrival_->synchronize();
    return copy_.item<double>();
  }

 private:
  at::Tensor copy_;
  std::optional<c10::Event> arrival_;
};

}  // namespace muster::detail
