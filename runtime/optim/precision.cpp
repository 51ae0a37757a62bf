#include <limits>
#include <utility>

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <muster/optimizers.h>
#include <muster/precision.h>

#include "runtime/checkpoint/entries.h"
#include "runtime/optim/tensor_lists.h"

namespace muster {
namespace {

// A loss that stays NaN would take the scale to zero, where gradients look finite and are then divided by it.
constexpr double kLowestScale = 0x1p-24;

LossScalerOptions checked(const LossScalerOptions& options) {
  const auto require = [](bool holds, const char* rule, double value) {
    if (!holds) throw InputError(c10::str("the loss scaler's ", rule, ", not ", value));
  };
  require(options.initial_scale >= kLowestScale && options.initial_scale <= std::numeric_limits<float>::max(),
          "initial_scale must be a float of at least 2^-24", options.initial_scale);
  require(options.growth_factor >= 1, "growth_factor must be at least 1", options.growth_factor);
  require(options.growth_interval >= 1, "growth_interval must be at least 1", options.growth_interval);
  require(options.backoff_factor > 0 && options.backoff_factor <= 1,
          "backoff_factor must be above 0 and at most 1", options.backoff_factor);
  return options;
}

}  // namespace

// Autocast's cache of converted weights stays off: in a scope that lasts over an update, it would go on
// serving the old ones.
Autocast::Autocast(c10::Device device, Precision precision)
    : device_(device.type()),
      was_enabled_(at::autocast::is_autocast_enabled(device_)),
      was_caching_(at::autocast::is_autocast_cache_enabled()),
      earlier_type_(at::autocast::get_autocast_dtype(device_)) {
  at::autocast::set_autocast_enabled(device_, precision != Precision::Full);
  if (precision == Precision::Full) return;
  at::autocast::set_autocast_cache_enabled(false);
  at::autocast::set_autocast_dtype(device_, precision == Precision::Float16 ? at::kHalf : at::kBFloat16);
}

Autocast::~Autocast() {
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_cache_enabled(was_caching_);
  at::autocast::set_autocast_dtype(device_, earlier_type_);
}

LossScaler::LossScaler(c10::Device device, const LossScalerOptions& options)
    : options_(checked(options)),
      factor_(at::full({}, options.initial_scale, at::device(device).dtype(at::kFloat))),
      good_steps_(at::zeros({}, at::device(device).dtype(at::kInt))) {}

at::Tensor LossScaler::scale(const at::Tensor& loss) const {
  return loss.to(c10::promoteTypes(loss.scalar_type(), at::kFloat)) * factor_;
}

void LossScaler::unscale(torch::optim::Optimizer& optimizer) {
  if (verdicts_.contains(&optimizer)) {
    throw Error(
        "the gradients of this optimizer are already unscaled; call the scaler's update() after a step");
  }
  const at::NoGradGuard no_grad;
  at::Tensor overflowed = at::zeros_like(factor_);
  const at::Tensor inverse = factor_.reciprocal();
  for (const auto& list : fused::gradient_lists(fused::parameters_of(optimizer))) {
    if (list.front().element_size() == 2) {
      throw InputError(
          "a loss scaler needs float weights, since 16-bit gradients would vanish again when unscaled; "
          "leave the model in float and use Autocast");
    }
    at::_amp_foreach_non_finite_check_and_unscale_(list, overflowed, inverse);
  }
  verdicts_[&optimizer] = {.overflowed = overflowed};
}

void LossScaler::step(torch::optim::Optimizer& optimizer) {
  if (!verdicts_.contains(&optimizer)) unscale(optimizer);
  Verdict& verdict = verdicts_.at(&optimizer);
  if (std::exchange(verdict.stepped, true)) {
    throw Error("this optimizer has already had its step; call the scaler's update() after a step");
  }
  if (auto* fused = dynamic_cast<FusedOptimizer*>(&optimizer)) {
    fused->step_unless(verdict.overflowed);
  } else if (!verdict.overflowed.item<bool>()) {
    optimizer.step();
  }
}

void LossScaler::update() {
  if (verdicts_.empty()) throw Error("the scaler has seen no gradients; call its step() before its update()");
  at::Tensor overflows = at::zeros_like(factor_);
  for (const auto& [optimizer, verdict] : std::exchange(verdicts_, {})) overflows += verdict.overflowed;
  at::_amp_update_scale_(factor_, good_steps_, overflows, options_.growth_factor, options_.backoff_factor,
                         options_.growth_interval);
  factor_.clamp_min_(kLowestScale);
}

Stateful stateful(LossScaler& scaler) {
  const auto save = [&scaler] {
    return StateDict{{"scale", scaler.factor_}, {"growth_tracker", scaler.good_steps_}};
  };
  const auto load = [&scaler](const StateDict& saved) {
    scaler.factor_.copy_(checkpoint::tensor_in(saved, "scale", scaler.factor_));
    scaler.good_steps_.copy_(checkpoint::tensor_in(saved, "growth_tracker", scaler.good_steps_));
    // The kernel grows the scale only on reaching the interval exactly, which may have been shortened.
    scaler.good_steps_.clamp_max_(scaler.options_.growth_interval - 1);
  };
  return {save, load};
}

}  // namespace muster
