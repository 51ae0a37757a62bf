#include <cmath>
#include <unordered_set>

#include <muster/trainer.h>
#include <torch/optim/optimizer.h>

#include "runtime/checkpoint/entries.h"

namespace muster::detail {
namespace {

void refuse_strangers(const torch::optim::Optimizer& optimizer, const DistributedModule& model) {
  std::unordered_set<const c10::TensorImpl*> own;
  for (const at::Tensor& parameter : model.parameters()) own.insert(parameter.unsafeGetTensorImpl());
  for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      if (own.contains(parameter.unsafeGetTensorImpl())) continue;
      throw InputError("the optimizer has a parameter, " + checkpoint::describe(parameter) +
                       ", that would be neither reduced nor saved; register it in the model");
    }
  }
}

}  // namespace

TrainStep::TrainStep(Engine& engine, DistributedModule& model, torch::optim::Optimizer& optimizer)
    : engine_(engine), model_(model), optimizer_(optimizer) {
  refuse_strangers(optimizer, model);
  engine.track("model", stateful(model.module()));
  engine.track("optimizer", stateful(optimizer, model.module()));
  engine.on(Event::Restoring, [this] { note_modes(); });
}

void TrainStep::operator()(const std::function<at::Tensor()>& loss) {
  enter_training_mode();
  optimizer_.zero_grad();
  const at::Tensor local = loss();
  if (!local.defined() || local.numel() != 1) {
    throw InputError("the loss function must return one number, not " + checkpoint::describe(local));
  }
  local.backward();
  optimizer_.step();

  World& world = engine_.world();
  const double share = world.batch_share();
  const at::Tensor sum = checkpoint::number(share > 0 ? share * local.item<double>() : 0.0);
  world.communicator().all_reduce(sum);
  const auto global = sum.item<double>();
  engine_.record("train/loss", global);
  if (!std::isfinite(global) && !std::exchange(diverged_, true)) {
    world.log().warn(c10::str("the loss is ", global, " at step ", engine_.state().step,
                              ", so the weights, and the checkpoints from here on, are likely to be spoilt"));
  }
}

void TrainStep::enter_training_mode() {
  if (model_.module().is_training()) return note_modes();
  model_.train();
  for (const auto& [layer, training] : modes_) layer->train(training);  // parents come before their children
}

void TrainStep::note_modes() {
  if (!model_.module().is_training()) return;
  modes_.clear();
  for (const auto& layer : model_.module().modules(/*include_self=*/false)) {
    modes_.emplace_back(layer, layer->is_training());
  }
}

}  // namespace muster::detail
