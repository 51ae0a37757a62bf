#include <ATen/ATen.h>
#include <muster/clipping.h>
#include <muster/error.h>

#include "runtime/optim/tensor_lists.h"

namespace muster {

at::Tensor clip_gradient_norm(const std::vector<at::Tensor>& parameters, double max_norm) {
  constexpr double kGuard = 1e-6;  // PyTorch's, against a norm of zero
  if (!(max_norm > 0)) throw InputError(c10::str("gradients cannot be clipped to a norm of ", max_norm));
  const at::NoGradGuard no_grad;
  const auto lists = fused::gradient_lists(parameters);
  if (lists.empty()) return at::zeros({}, parameters.empty() ? at::kCPU : parameters[0].device());

  std::vector<at::Tensor> norms;
  norms.reserve(lists.size());
  for (const auto& list : lists) norms.push_back(fused::norms_of(list).to(lists[0][0].device()));
  at::Tensor norm = at::linalg_vector_norm(at::cat(norms));
  const at::Tensor factor = (max_norm / (norm + kGuard)).clamp_max(1);
  for (const auto& list : lists) at::_foreach_mul_(list, factor.to(list[0].device()));
  return norm;
}

}  // namespace muster
