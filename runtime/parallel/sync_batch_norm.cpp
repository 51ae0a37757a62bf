#include "runtime/parallel/sync_batch_norm.h"

#include <tuple>
#include <utility>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/ops/batch_norm_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/instance_norm_compositeimplicitautograd_dispatch.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

namespace muster::parallel {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

thread_local const std::optional<BatchGroup>* current_group = nullptr;

// The arguments of one call that need no gradient, and what its backward pass needs of its forward pass.
struct Normalisation : torch::CustomClassHolder {
  Normalisation(BatchGroup batch_group, double epsilon) : group(std::move(batch_group)), eps(epsilon) {}

  // A stand-in sample is normalised like the others, but adds nothing to any sum.
  bool counts(const Tensor& input) const { return group.share > 0 && input.numel() > 0; }

  // One exchange: each rank's count, mean and variance, merged in double precision. Unlike sums of squares,
  // this stays exact when the mean is large beside the spread.
  void measure(const Tensor& input) {
    const std::int64_t channels = input.size(1);
    const Tensor own = at::zeros({3, channels}, input.options().dtype(at::kDouble));
    if (counts(input)) {
      const auto [own_mean, own_variance] = at::batch_norm_update_stats(input, {}, {}, 0);
      own[0].fill_(input.numel() / channels);
      own[1].copy_(own_mean);
      own[2].copy_(own_variance);
    }
    const std::vector<Tensor> all = group.channel.all_gather(own).unbind(1);
    count = all[0].sum(0);
    const Tensor weights = all[0] / count;
    const Tensor exact_mean = (weights * all[1]).sum(0);
    mean = exact_mean.to(input.scalar_type());
    variance = (weights * (all[2] + (all[1] - exact_mean).square())).sum(0).to(input.scalar_type());
  }

  // scale * (input - mean) / deviation + shift, in one pass of LibTorch's own kernel.
  Tensor apply(const Tensor& input, const OptionalTensor& scale, const OptionalTensor& shift) const {
    if (input.numel() == 0) return input.clone();
    return std::get<0>(
        at::native_batch_norm(input, scale, shift, mean, variance, /*training=*/false, 0, eps));
  }

  BatchGroup group;
  double eps;
  Tensor count;
  Tensor mean;
  Tensor variance;
};

struct SyncBatchNorm : torch::autograd::Function<SyncBatchNorm> {
  static Tensor forward(AutogradContext* context, const Tensor& input, const OptionalTensor& weight,
                        const OptionalTensor& bias, const c10::intrusive_ptr<Normalisation>& norm) {
    norm->measure(input);
    context->save_for_backward({input, weight.value_or(Tensor())});
    context->saved_data["norm"] = c10::IValue::make_capsule(norm);
    context->saved_data["has_bias"] = bias.has_value();
    return norm->apply(input, weight, bias);
  }

  // Gradients flow through backward in units of the rank's own loss, and the reducer multiplies them by the
  // rank's share at the end. So what leaves this rank here is multiplied by the share, and what comes back is
  // divided by it.
  static variable_list backward(AutogradContext* context, const variable_list& output_gradients) {
    if (at::GradMode::is_enabled()) throw Error("sync-BN has no second derivative: do not use create_graph");
    const variable_list saved = context->get_saved_variables();
    const Tensor& input = saved[0];
    const Tensor& weight = saved[1];
    const auto norm =
        c10::static_intrusive_pointer_cast<Normalisation>(context->saved_data["norm"].toCapsule());
    const Tensor gradient = output_gradients[0].contiguous(input.suggest_memory_format());
    const Tensor inverse_deviation = (norm->variance + norm->eps).rsqrt();

    Tensor weight_gradient = at::zeros_like(norm->mean);  // the sum of gradient * normalised input
    Tensor bias_gradient = at::zeros_like(norm->mean);    // the sum of gradient
    if (norm->counts(input)) {
      std::tie(std::ignore, weight_gradient, bias_gradient) =
          at::native_batch_norm_backward(gradient, input, weight, {}, {}, norm->mean, inverse_deviation,
                                         /*train=*/true, norm->eps, {false, true, true});
    }
    const Tensor sums = at::stack({weight_gradient, bias_gradient}).to(at::kDouble) * norm->group.share;
    norm->group.channel.all_reduce(sums);

    Tensor input_gradient;
    if (norm->counts(input)) {
      const Tensor gain = weight.defined() ? weight * inverse_deviation : inverse_deviation;
      const Tensor pull = (sums * gain / (norm->count * -norm->group.share)).to(input.scalar_type());
      std::vector<std::int64_t> by_channel(input.dim(), 1);
      by_channel[1] = input.size(1);
      input_gradient = norm->apply(input, pull[0], pull[1]).addcmul_(gradient, gain.view(by_channel));
    } else {
      input_gradient = at::zeros_like(input);
    }
    return {input_gradient, weight.defined() ? weight_gradient : Tensor(),
            context->saved_data["has_bias"].toBool() ? bias_gradient : Tensor(), Tensor()};
  }
};

OptionalTensor if_defined(const OptionalTensor& tensor, at::ScalarType type) {
  return tensor && tensor->defined() ? OptionalTensor(tensor->to(type)) : std::nullopt;
}

void move_towards(const OptionalTensor& running, const Tensor& value, double momentum) {
  if (running && running->defined()) running->lerp_(value.to(running->scalar_type()), momentum);
}

Tensor batch_norm_kernel(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                         const OptionalTensor& running_mean, const OptionalTensor& running_var, bool training,
                         double momentum, double eps, bool cudnn) {
  if (!training || !current_group || !*current_group) {
    return at::compositeimplicitautograd::batch_norm(input, weight, bias, running_mean, running_var, training,
                                                     momentum, eps, cudnn);
  }
  for (const OptionalTensor& tensor : {weight, bias, running_mean, running_var}) {
    if (!tensor || !tensor->defined() || tensor->numel() == input.size(1)) continue;
    throw Error(
        c10::str("a BatchNorm of ", tensor->numel(), " channels got an input of shape ", input.sizes()));
  }
  const at::ScalarType type = at::promote_types(input.scalar_type(), at::kFloat);
  const auto norm = c10::make_intrusive<Normalisation>(**current_group, eps);
  const Tensor output = SyncBatchNorm::apply(input.to(type).contiguous(input.suggest_memory_format()),
                                             if_defined(weight, type), if_defined(bias, type), norm);
  move_towards(running_mean, norm->mean, momentum);
  move_towards(running_var, norm->variance * norm->count / (norm->count - 1), momentum);
  return output.to(input.scalar_type());
}

// LibTorch computes instance norm with batch_norm, and that call must stay local.
Tensor instance_norm_kernel(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                            const OptionalTensor& running_mean, const OptionalTensor& running_var,
                            bool use_input_stats, double momentum, double eps, bool cudnn) {
  const SyncBatchNormScope local(std::nullopt);
  return at::compositeimplicitautograd::instance_norm(input, weight, bias, running_mean, running_var,
                                                      use_input_stats, momentum, eps, cudnn);
}

// At the first scope, so that a program without sync-BN keeps LibTorch's own kernels.
void install_kernels() {
  static const torch::Library library = [] {
    torch::Library kernels(torch::Library::IMPL, "aten", c10::DispatchKey::AutogradCPU, __FILE__, __LINE__);
    kernels.impl("batch_norm", TORCH_FN(batch_norm_kernel));
    kernels.impl("instance_norm", TORCH_FN(instance_norm_kernel));
    return kernels;
  }();
}

}  // namespace

SyncBatchNormScope::SyncBatchNormScope(std::optional<BatchGroup> group)
    : group_(std::move(group)), outer_(std::exchange(current_group, &group_)) {
  if (group_) install_kernels();
}

SyncBatchNormScope::~SyncBatchNormScope() { current_group = outer_; }

}  // namespace muster::parallel
