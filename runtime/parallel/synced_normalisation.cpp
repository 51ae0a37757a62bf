#include "runtime/parallel/synced_normalisation.h"

#include <optional>
#include <utility>
#include <vector>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "collectives/rank0_scope.h"
#include "runtime/parallel/batch_norm_kernels.h"
#include "runtime/parallel/trail.h"

namespace muster::parallel {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// The arguments of one call that need no gradient, and what its backward pass needs of its forward pass.
struct Normalisation : torch::CustomClassHolder {
  Normalisation(BatchGroup batch_group, at::ScalarType statistics)
      : group(std::move(batch_group)), type(statistics) {}

  // A stand-in sample is normalised like the others, but adds nothing to any sum.
  bool counts(const Tensor& input) const { return group.share > 0 && input.numel() > 0; }

  // Each rank's count, mean and variance are merged in double precision. Unlike sums of squares, this stays
  // exact when the mean is large beside the spread. No value is read, so a GPU is not waited for.
  void measure(const Tensor& input, double eps) {
    const std::int64_t channels = input.size(1);
    const Tensor own = at::zeros({3, channels}, input.options().dtype(at::kDouble));
    if (counts(input)) {
      const auto [own_mean, own_variance] = at::batch_norm_update_stats(input, {}, {}, 0);
      own[0].fill_(input.numel() / channels);
      own[1].copy_(own_mean);
      own[2].copy_(own_variance);
    }
    Trail::note_statistics(own);
    const std::vector<Tensor> all = group.channel.all_gather(own).unbind(1);
    count = all[0].sum(0);
    const Tensor weights = all[0] / count.clamp_min(1);
    const Tensor mean = (weights * all[1]).sum(0);
    const Tensor variance = (weights * (all[2] + (all[1] - mean).square())).sum(0).to(type);
    moments = {mean.to(type), variance, (variance + eps).rsqrt(), eps};
  }

  BatchGroup group;
  at::ScalarType type;
  Tensor count;  // the same for each channel
  Moments moments{};
};

struct SyncedNormalisation : torch::autograd::Function<SyncedNormalisation> {
  static Tensor forward(AutogradContext* context, const Tensor& input, const std::optional<Tensor>& weight,
                        const std::optional<Tensor>& bias, const c10::intrusive_ptr<Normalisation>& norm) {
    context->save_for_backward({input, weight.value_or(Tensor())});
    context->saved_data["norm"] = c10::IValue::make_capsule(norm);
    context->saved_data["has_bias"] = bias.has_value();
    if (input.numel() == 0) return input.clone();
    return normalise(input, norm->moments, weight.value_or(Tensor()), bias.value_or(Tensor()));
  }

  // Gradients flow through backward in units of the rank's own loss, and the reducer multiplies them by the
  // rank's share at the end. So what leaves this rank here is multiplied by the share, and what comes back is
  // divided by it.
  static variable_list backward(AutogradContext* context, const variable_list& output_gradients) {
    if (at::GradMode::is_enabled()) throw Error("sync-BN has no second derivative: do not use create_graph");
    collectives::Rank0Scope::refuse_on_any_thread("backward() through sync-BN");
    const variable_list saved = context->get_saved_variables();
    const Tensor& input = saved[0];
    const Tensor& weight = saved[1];
    const auto norm =
        c10::static_intrusive_pointer_cast<Normalisation>(context->saved_data["norm"].toCapsule());
    const Tensor gradient = output_gradients[0].contiguous(input.suggest_memory_format());
    const double share = norm->group.share;

    const auto [of_weight, of_bias] =
        norm->counts(input)
            ? sum_gradients(gradient, input, norm->moments, weight)
            : std::tuple(at::zeros_like(norm->moments.mean), at::zeros_like(norm->moments.mean));
    const Tensor sums = at::stack({of_weight, of_bias}).to(at::kDouble) * share;
    norm->group.before_backward();
    norm->group.channel.all_reduce(sums);

    Tensor of_input;
    if (norm->counts(input)) {
      const Tensor means = (sums / (norm->count * share)).to(norm->type);
      of_input = input_gradient(gradient, input, norm->moments, weight, means[0], means[1]);
    } else {
      of_input = at::zeros_like(input);
    }
    return {of_input, weight.defined() ? of_weight : Tensor(),
            context->saved_data["has_bias"].toBool() ? of_bias : Tensor(), Tensor()};
  }
};

std::optional<Tensor> if_defined(const Tensor& tensor, at::ScalarType type) {
  return tensor.defined() ? std::optional(tensor.to(type)) : std::nullopt;
}

// No value has no mean, and one has no variance.
void move_towards(const Tensor& running, const Tensor& value, double momentum, const Tensor& known) {
  if (running.defined()) running.lerp_(at::where(known, value.to(running.scalar_type()), running), momentum);
}

}  // namespace

Tensor normalise_over(const BatchGroup& group, const Tensor& input, const BatchNormTensors& layer,
                      double momentum, double eps) {
  for (const Tensor& tensor : {layer.weight, layer.bias, layer.running_mean, layer.running_var}) {
    if (input.dim() >= 2 && (!tensor.defined() || tensor.numel() == input.size(1))) continue;
    throw Error(c10::str("a BatchNorm of ", tensor.defined() ? c10::str(tensor.numel()) : "any",
                         " channels got an input of shape ", input.sizes()));
  }
  const Tensor values = for_batch_norm_kernels(input);
  const auto norm =
      c10::make_intrusive<Normalisation>(group, at::promote_types(input.scalar_type(), at::kFloat));
  norm->measure(values.detach(), eps);
  const Tensor& count = norm->count;
  move_towards(layer.running_mean, norm->moments.mean, momentum, count > 0);
  move_towards(layer.running_var, norm->moments.variance * count / (count - 1), momentum, count > 1);
  return SyncedNormalisation::apply(values, if_defined(layer.weight, norm->type),
                                    if_defined(layer.bias, norm->type), norm)
      .to(input.scalar_type());
}

}  // namespace muster::parallel
