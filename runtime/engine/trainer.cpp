#include <cmath>
#include <unordered_set>

#include <muster/clipping.h>
#include <muster/trainer.h>
#include <torch/optim/lbfgs.h>

#include "runtime/checkpoint/entries.h"
#include "runtime/engine/host_copy.h"
#include "runtime/optim/tensor_lists.h"

namespace muster::detail {
namespace {

void refuse_strangers(const torch::optim::Optimizer& optimizer, const DistributedModule& model) {
  std::unordered_set<const c10::TensorImpl*> own;
  for (const at::Tensor& parameter : model.parameters()) own.insert(parameter.unsafeGetTensorImpl());
  for (const at::Tensor& parameter : fused::parameters_of(optimizer)) {
    if (own.contains(parameter.unsafeGetTensorImpl())) continue;
    throw InputError("the optimizer has a parameter, " + checkpoint::describe(parameter) +
                     ", that would be neither reduced nor saved; register it in the model");
  }
}

}  // namespace

struct TrainStep::BatchLoss {
  HostCopy mean;         // over this rank's shard
  double share;          // of the shard in the batch
  double global_weight;  // of the batch
  std::optional<HostCopy> scale{};
};

TrainStep::TrainStep(Engine& engine, DistributedModule& model, torch::optim::Optimizer& optimizer,
                     const TrainerOptions& options)
    : engine_(engine), model_(model), optimizer_(optimizer), options_(options) {
  if (!(options.max_gradient_norm.value_or(1) > 0)) {
    throw InputError(c10::str("max_gradient_norm must be above 0, not ", *options.max_gradient_norm));
  }
  if (dynamic_cast<torch::optim::LBFGS*>(&optimizer)) {
    throw InputError("LBFGS computes the loss several times a step, so it needs a loop of your own");
  }
  refuse_strangers(optimizer, model);
  engine.track("model", stateful(model.module()));
  engine.track("optimizer", stateful(optimizer, model.module()));
  if (options.precision == Precision::Float16) {
    engine.track("scaler", stateful(scaler_.emplace(engine.world().device(), options.loss_scaler)));
  }
  engine.on(Event::Restoring, [this] { note_modes(); });
}

TrainStep::~TrainStep() = default;

void TrainStep::add_batch(const std::function<at::Tensor()>& loss, BatchPlace place) {
  if (place.index == 0) {
    enter_training_mode();
    optimizer_.zero_grad();
    losses_.clear();
  }
  const NoSync local = model_.no_sync(!place.is_last());
  at::Tensor objective = forward(loss);
  if (scaler_) objective = scaler_->scale(objective);
  if (place.count > 1) objective = objective / place.count;
  objective.backward();
}

// The host reads nothing from the device until the update is queued, and then only what forward has left.
void TrainStep::finish(BatchPlace last) {
  if (!last.is_last()) {  // the data has ended without notice
    model_.reduce_gradients();
    const double shortfall = static_cast<double>(last.count) / static_cast<double>(last.index + 1);
    for (const auto& list : fused::gradient_lists(model_.parameters())) at::_foreach_mul_(list, shortfall);
  }
  update();
  record_loss();
  if (scaler_) engine_.record("train/loss_scale", losses_.back().scale->number());
}

at::Tensor TrainStep::forward(const std::function<at::Tensor()>& loss) {
  const World& world = engine_.world();
  const Autocast autocast(world.device(), options_.precision);
  at::Tensor mean = loss();
  if (!mean.defined() || mean.numel() != 1) {
    throw InputError("the loss function must return one number, not " + checkpoint::describe(mean));
  }
  losses_.push_back({HostCopy(mean), world.batch_share(), world.global_batch_weight()});
  if (scaler_) losses_.back().scale.emplace(scaler_->factor());
  return mean;
}

void TrainStep::update() {
  if (scaler_) scaler_->unscale(optimizer_);
  if (options_.max_gradient_norm) {
    clip_gradient_norm(fused::parameters_of(optimizer_), *options_.max_gradient_norm);
  }
  if (scaler_) {
    scaler_->step(optimizer_);
    scaler_->update();
  } else {
    optimizer_.step();
  }
}

void TrainStep::record_loss() {
  double step_weight = 0;
  for (const BatchLoss& loss : losses_) step_weight += loss.global_weight;
  double own = 0;
  for (const BatchLoss& loss : losses_) {
    const double part =
        step_weight > 0 ? loss.global_weight / step_weight : 1 / static_cast<double>(losses_.size());
    if (part * loss.share > 0) own += part * loss.share * loss.mean.number();  // a stand-in's loss may be NaN
  }
  const at::Tensor sum = checkpoint::number(own);
  engine_.world().communicator().all_reduce(sum);
  const auto global = sum.item<double>();
  engine_.record("train/loss", global);
  if (std::isfinite(global) || std::exchange(diverged_, true)) return;
  engine_.world().log().warn(
      c10::str("the loss is ", global, " at step ", engine_.state().step, ", so ",
               scaler_ ? "steps are skipped for as long as their gradients are not finite"
                       : "the weights, and the checkpoints from here on, are likely to be spoilt"));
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
