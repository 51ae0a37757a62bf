#pragma once

#include <algorithm>
#include <unordered_set>
#include <vector>

#include <ATen/ATen.h>
#include <torch/optim/optimizer.h>

// ATen's multi-tensor kernels launch once for a whole list, if its tensors are alike.
namespace muster::fused {

inline bool alike(const at::Tensor& a, const at::Tensor& b) {
  return a.scalar_type() == b.scalar_type() && a.device() == b.device();
}

inline std::vector<at::Tensor> parameters_of(const torch::optim::Optimizer& optimizer) {
  std::vector<at::Tensor> parameters;
  for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    parameters.insert(parameters.end(), group.params().begin(), group.params().end());
  }
  return parameters;
}

/// The gradients that there are, each once, in lists of alike tensors. A sparse one is coalesced, and stands
/// there as its values.
inline std::vector<std::vector<at::Tensor>> gradient_lists(const std::vector<at::Tensor>& parameters) {
  std::vector<std::vector<at::Tensor>> lists;
  std::unordered_set<const c10::TensorImpl*> seen;
  for (const at::Tensor& parameter : parameters) {
    at::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
    if (gradient.is_sparse()) gradient = gradient.coalesce();
    auto list = std::ranges::find_if(lists, [&](const auto& other) { return alike(other[0], gradient); });
    if (list == lists.end()) list = lists.emplace(list);
    list->push_back(gradient.is_sparse() ? gradient._values() : gradient);
  }
  return lists;
}

/// A vector with the L2 norm of each of some alike tensors, in float or better.
inline at::Tensor norms_of(const std::vector<at::Tensor>& tensors) {
  return at::stack(at::_foreach_norm(tensors, 2, c10::promoteTypes(tensors[0].scalar_type(), at::kFloat)));
}

}  // namespace muster::fused
