#include "runtime/parallel/batch_norm_scope.h"

#include <array>
#include <utility>

#include <ATen/ops/batch_norm_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/instance_norm_compositeimplicitautograd_dispatch.h>
#include <torch/library.h>

namespace muster::parallel {
namespace {

using OptionalTensor = std::optional<at::Tensor>;

thread_local const BatchNormScope* innermost_scope = nullptr;

at::Tensor batch_norm_kernel(const at::Tensor& input, const OptionalTensor& weight,
                             const OptionalTensor& bias, const OptionalTensor& running_mean,
                             const OptionalTensor& running_var, bool training, double momentum, double eps,
                             bool cudnn) {
  if (const BatchGroup* group = BatchNormScope::group(/*stock_layer=*/true); group && training) {
    const at::Tensor none;
    return normalise_over(
        *group, input,
        {weight.value_or(none), bias.value_or(none), running_mean.value_or(none), running_var.value_or(none)},
        momentum, eps);
  }
  return at::compositeimplicitautograd::batch_norm(input, weight, bias, running_mean, running_var, training,
                                                   momentum, eps, cudnn);
}

// LibTorch computes instance norm with batch_norm, and that call must stay local.
at::Tensor instance_norm_kernel(const at::Tensor& input, const OptionalTensor& weight,
                                const OptionalTensor& bias, const OptionalTensor& running_mean,
                                const OptionalTensor& running_var, bool use_input_stats, double momentum,
                                double eps, bool cudnn) {
  const BatchNormScope local(std::nullopt, /*stock_layers=*/false);
  return at::compositeimplicitautograd::instance_norm(input, weight, bias, running_mean, running_var,
                                                      use_input_stats, momentum, eps, cudnn);
}

torch::Library kernels_for(c10::DispatchKey key) {
  torch::Library kernels(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
  kernels.impl("batch_norm", TORCH_FN(batch_norm_kernel));
  kernels.impl("instance_norm", TORCH_FN(instance_norm_kernel));
  return kernels;
}

}  // namespace

BatchNormScope::BatchNormScope(std::optional<BatchGroup> group, bool stock_layers)
    : group_(std::move(group)), stock_layers_(stock_layers), outer_(std::exchange(innermost_scope, this)) {
  if (!group_ || !stock_layers_) return;
  // Only now, so that a program without sync-BN keeps LibTorch's own kernels.
  static const std::array installed = {kernels_for(c10::DispatchKey::AutogradCPU),
                                       kernels_for(c10::DispatchKey::AutogradCUDA)};
}

BatchNormScope::~BatchNormScope() { innermost_scope = outer_; }

const BatchGroup* BatchNormScope::group(bool stock_layer) {
  const BatchNormScope* scope = innermost_scope;
  return scope && scope->group_ && (scope->stock_layers_ || !stock_layer) ? &*scope->group_ : nullptr;
}

}  // namespace muster::parallel
