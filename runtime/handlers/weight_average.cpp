#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <muster/weight_average.h>
#include <torch/nn/module.h>

#include "runtime/checkpoint/entries.h"
#include "runtime/handlers/handler_state.h"

namespace muster {

struct WeightAverage::Average {
  // In 16 bits, a thousandth of a difference would be rounded away.
  static at::Tensor wide_copy(const at::Tensor& tensor) {
    const at::ScalarType type = tensor.scalar_type();
    return tensor.to(tensor.is_floating_point() ? at::promote_types(type, at::kFloat) : type, false,
                     /*copy=*/true);
  }

  void start_as_copy() {
    copied.clear();
    for (const auto& [name, tensor] : state_dict(module)) {
      tensors[name] = wide_copy(tensor);
      if (!tensor.is_floating_point() || tensor.isinf().any().item<bool>()) copied.insert(name);
    }
  }

  torch::nn::Module& module;
  WeightAverageOptions options;
  StateDict tensors{};
  std::set<std::string> copied{};  // whole numbers, and masks, whose infinities would average to NaN
  std::int64_t updates = 0;
};

WeightAverage::WeightAverage(torch::nn::Module& module, const WeightAverageOptions& options)
    : average_(std::make_shared<Average>(Average{module, options})) {
  if (!(options.decay >= 0) || options.decay > 1) {
    throw InputError(c10::str("decay must be from 0 to 1, not ", options.decay));
  }
  if (options.every < 1) throw InputError(c10::str("every must be at least 1, not ", options.every));
}

void WeightAverage::attach_to(Engine& engine) const {
  handlers::track_beside(engine, "weight_average", stateful(*this));
  handlers::on_fresh_start(engine, [average = average_] { average->updates = 0; });
  engine.on(Event::IterationCompleted, {.every = average_->options.every}, [self = *this] { self.update(); });
}

void WeightAverage::update() const {
  const auto done = static_cast<double>(average_->updates++);
  if (done == 0) return average_->start_as_copy();
  std::vector<at::Tensor> averages;
  std::vector<at::Tensor> latest;
  for (const auto& [name, tensor] : state_dict(average_->module)) {
    const at::Tensor& own = average_->tensors.at(name);
    if (!average_->copied.contains(name)) {
      averages.push_back(own);
      latest.push_back(tensor.to(own.scalar_type()));
    } else {
      own.copy_(tensor);
    }
  }
  const WeightAverageOptions& options = average_->options;
  const double decay = options.warm_up ? std::min(options.decay, (done + 1) / (done + 10)) : options.decay;
  if (!averages.empty()) at::_foreach_lerp_(averages, latest, 1 - decay);
}

std::int64_t WeightAverage::updates() const { return average_->updates; }

StateDict WeightAverage::weights() const {
  StateDict weights = state_dict(average_->module);
  if (average_->updates == 0) return weights;
  for (auto& [name, tensor] : weights) tensor = average_->tensors.at(name).to(tensor.scalar_type());
  return weights;
}

void WeightAverage::while_applied(const std::function<void()>& action) const {
  torch::nn::Module& module = average_->module;
  StateDict own = state_dict(module);
  for (auto& [name, tensor] : own) tensor = tensor.clone();
  load_state_dict(module, weights());
  const auto put_back = c10::make_scope_exit([&] { load_state_dict(module, own); });
  action();
}

Stateful stateful(const WeightAverage& average) {
  const auto save = [average = average.average_] {
    StateDict saved = {{"updates", checkpoint::number(average->updates)}};
    if (average->updates == 0) return saved;
    for (const auto& [name, tensor] : average->tensors) saved["average." + name] = tensor;
    return saved;
  };
  const auto load = [average = average.average_](const StateDict& saved) {
    average->updates = checkpoint::number_in<std::int64_t>(saved, "updates");
    if (average->updates == 0) return;
    average->start_as_copy();
    for (const auto& [name, tensor] : average->tensors) {
      tensor.copy_(checkpoint::tensor_in(saved, "average." + name, tensor));
    }
  };
  return {save, load};
}

}  // namespace muster
