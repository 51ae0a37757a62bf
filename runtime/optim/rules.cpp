#include "runtime/optim/rules.h"

#include <cmath>
#include <type_traits>

#include <ATen/ATen.h>
#include <muster/optimizers.h>
#include <torch/serialize/archive.h>

#include "runtime/optim/tensor_lists.h"

namespace muster::fused {
namespace {

using Tensors = std::vector<at::Tensor>;
using torch::optim::AdamOptions;
using torch::optim::AdamWOptions;
using torch::optim::SGDOptions;

template <typename Own>
class RuleFor : public Rule {
 protected:
  const Own& own(const Options& options) const {
    if (const auto* found = dynamic_cast<const Own*>(&options)) return *found;
    throw InputError("a parameter group of " + kind() + " cannot have " +
                     c10::demangle(typeid(options).name()));
  }

  void require_from_zero(const char* name, double value, double limit = HUGE_VAL) const {
    if (value >= 0 && value < limit) return;
    throw InputError(c10::str(kind(), "'s ", name, " must be at least 0 and ",
                              std::isinf(limit) ? "finite" : c10::str("below ", limit), ", not ", value));
  }

  void check_descent(const SGDOptions& sgd) const {
    require_from_zero("lr", sgd.lr());
    require_from_zero("momentum", sgd.momentum());
    require_from_zero("dampening", sgd.dampening());
    require_from_zero("weight_decay", sgd.weight_decay());
    if (sgd.nesterov() && (sgd.momentum() == 0 || sgd.dampening() != 0)) {
      throw InputError(kind() + "'s nesterov needs a momentum above 0, and no dampening");
    }
  }
};

std::vector<std::string> descent_buffers(const SGDOptions& sgd) {
  if (sgd.momentum() == 0) return {};
  return {"momentum_buffer"};
}

void descend(Update& update, const Tensors& directions, const SGDOptions& sgd,
             const std::optional<at::Tensor>& skip) {
  const auto kernel = [&](const Tensors& weights, const Tensors& slopes, const Tensors& momenta) {
    at::_fused_sgd_(weights, slopes, momenta, sgd.weight_decay(), sgd.momentum(), sgd.lr(), sgd.dampening(),
                    sgd.nesterov(), /*maximize=*/false, update.first, /*grad_scale=*/{}, skip);
  };
  const Tensors& weights = update.parameter_pieces;
  const Tensors& momenta = update.buffers["momentum_buffer"];
  if (!weights[0].is_cpu() || !at::isReducedFloatingType(weights[0].scalar_type())) {
    return kernel(weights, directions, momenta);
  }
  // On 16-bit types, the CPU kernel of LibTorch 2.11 leaves most weights as they were, and garbles the
  // momentum.
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const at::Tensor weight = weights[i].to(at::kFloat);
    const Tensors momentum = momenta.empty() ? Tensors() : Tensors{momenta[i].to(at::kFloat)};
    kernel({weight}, {directions[i].to(at::kFloat)}, momentum);
    weights[i].copy_(weight);
    if (!momenta.empty()) momenta[i].copy_(momentum[0]);
  }
}

struct SgdRule final : RuleFor<SGDOptions> {
  std::string kind() const override { return "SGD"; }
  void check(const Options& options) const override { check_descent(own(options)); }

  std::vector<std::string> buffer_names(const Options& options) const override {
    return descent_buffers(own(options));
  }

  void apply(Update& update, const Options& options, const std::optional<at::Tensor>& skip) const override {
    descend(update, update.gradient_pieces, own(options), skip);
  }
};

struct LarsRule final : RuleFor<LarsOptions> {
  std::string kind() const override { return "LARS"; }

  void check(const Options& options) const override {
    check_descent(plain(own(options)));
    require_from_zero("trust_coefficient", own(options).trust_coefficient());
    require_from_zero("eps", own(options).eps());
  }

  std::vector<std::string> buffer_names(const Options& options) const override {
    return descent_buffers(plain(own(options)));
  }

  // Every rank has the whole weights and gradients, so the norms need no communication.
  void apply(Update& update, const Options& options, const std::optional<at::Tensor>& skip) const override {
    const LarsOptions& lars = own(options);
    if (!lars.adapt()) return descend(update, update.gradient_pieces, plain(lars), skip);
    const at::Tensor weight = norms_of(update.parameters);
    const at::Tensor gradient = norms_of(update.gradients);
    const at::Tensor trust =
        (lars.trust_coefficient() * weight / (gradient + lars.weight_decay() * weight + lars.eps()))
            .masked_fill_((weight == 0) | (gradient == 0), 1);  // or weights of zero would never move
    const Tensors directions =
        at::_foreach_add(update.gradient_pieces, update.parameter_pieces, lars.weight_decay());
    const Tensors factors = trust.unbind();
    for (std::size_t i = 0; i < directions.size(); ++i) directions[i].mul_(factors[update.owners[i]]);
    descend(update, directions, plain(lars).weight_decay(0), skip);
  }

  static SGDOptions plain(const LarsOptions& lars) {
    return SGDOptions(lars.lr())
        .momentum(lars.momentum())
        .weight_decay(lars.weight_decay())
        .nesterov(lars.nesterov());
  }
};

template <typename Own>
struct AdamRule final : RuleFor<Own> {
  static constexpr bool kDecoupled = std::is_same_v<Own, AdamWOptions>;

  std::string kind() const override { return kDecoupled ? "AdamW" : "Adam"; }
  bool counts_steps() const override { return true; }

  void check(const Rule::Options& options) const override {
    const Own& adam = this->own(options);
    this->require_from_zero("lr", adam.lr());
    this->require_from_zero("first beta", std::get<0>(adam.betas()), 1);
    this->require_from_zero("second beta", std::get<1>(adam.betas()), 1);
    this->require_from_zero("eps", adam.eps());
    this->require_from_zero("weight_decay", adam.weight_decay());
  }

  std::vector<std::string> buffer_names(const Rule::Options& options) const override {
    if (this->own(options).amsgrad()) return {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
    return {"exp_avg", "exp_avg_sq"};
  }

  void apply(Update& update, const Rule::Options& options,
             const std::optional<at::Tensor>& skip) const override {
    at::_foreach_add_(update.steps, skip ? 1 - *skip : at::ones_like(update.steps[0]));
    Tensors steps;
    for (const std::size_t owner : update.owners) steps.push_back(update.steps[owner]);

    const auto kernel = [](const auto&... arguments) {
      kDecoupled ? at::_fused_adamw_(arguments...) : at::_fused_adam_(arguments...);
    };
    const Own& adam = this->own(options);
    kernel(update.parameter_pieces, update.gradient_pieces, update.buffers["exp_avg"],
           update.buffers["exp_avg_sq"], update.buffers["max_exp_avg_sq"], steps, adam.lr(),
           std::get<0>(adam.betas()), std::get<1>(adam.betas()), adam.weight_decay(), adam.eps(),
           adam.amsgrad(), /*maximize=*/false, /*grad_scale=*/std::nullopt, skip);
  }
};

// Calls `visit(name, field)` for each of the options.
void visit_lars(auto& lars, const auto& visit) {
  visit("lr", lars.lr());
  visit("momentum", lars.momentum());
  visit("weight_decay", lars.weight_decay());
  visit("nesterov", lars.nesterov());
  visit("trust_coefficient", lars.trust_coefficient());
  visit("eps", lars.eps());
  visit("adapt", lars.adapt());
}

}  // namespace

const Rule& Rule::of(const Options& options) {
  static const SgdRule sgd;
  static const AdamRule<AdamOptions> adam;
  static const AdamRule<AdamWOptions> adamw;
  static const LarsRule lars;
  if (dynamic_cast<const SGDOptions*>(&options)) return sgd;
  if (dynamic_cast<const AdamOptions*>(&options)) return adam;
  if (dynamic_cast<const AdamWOptions*>(&options)) return adamw;
  if (dynamic_cast<const LarsOptions*>(&options)) return lars;
  throw InputError("there is no fused optimizer for " + c10::demangle(typeid(options).name()));
}

}  // namespace muster::fused

void muster::LarsOptions::serialize(torch::serialize::InputArchive& archive) {
  fused::visit_lars(*this, [&]<typename T>(const char* name, T& field) {
    c10::IValue value;
    archive.read(name, value);
    field = value.to<T>();
  });
}

void muster::LarsOptions::serialize(torch::serialize::OutputArchive& archive) const {
  fused::visit_lars(*this, [&](const char* name, auto field) { archive.write(name, c10::IValue(field)); });
}
