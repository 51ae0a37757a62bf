#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <muster/distributed_data_parallel.h>
#include <muster/engine.h>
#include <muster/precision.h>

namespace muster {

struct TrainerOptions {
  /// Batches in a step. Their gradients add up to that of one batch with all their samples, and only the last
  /// one communicates. An epoch's last step takes the batches that are left.
  std::int64_t accumulation = 1;
  /// That of the loss function. Float16 brings a LossScaler, tracked as "scaler", whose scale is recorded as
  /// "train/loss_scale".
  Precision precision = Precision::Full;
  LossScalerOptions loss_scaler{};
  /// If set, the gradients of the optimizer's parameters are clipped to this norm.
  std::optional<double> max_gradient_norm{};
};

namespace detail {

/// The part of a trainer that does not depend on the type of the batch.
class TrainStep {
 public:
  TrainStep(Engine& engine, DistributedModule& model, torch::optim::Optimizer& optimizer,
            const TrainerOptions& options);
  ~TrainStep();

  void add_batch(const std::function<at::Tensor()>& loss, BatchPlace place);
  void finish(BatchPlace last);

 private:
  struct BatchLoss;

  at::Tensor forward(const std::function<at::Tensor()>& loss);
  void update();
  void record_loss();
  void enter_training_mode();
  void note_modes();

  Engine& engine_;
  DistributedModule& model_;
  torch::optim::Optimizer& optimizer_;
  TrainerOptions options_;
  std::optional<LossScaler> scaler_;
  std::vector<BatchLoss> losses_;  // of the current step
  std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>>
      modes_;  // of the layers, when last training
  bool diverged_ = false;
};

}  // namespace detail

/// An engine whose step computes a loss, runs backward and updates the weights. It tracks "model" and
/// "optimizer", and records the mean loss of all the step's samples as "train/loss". After an evaluation it
/// puts the model back into training mode, but for the layers that were set to eval() before.
template <typename Loss>
class Trainer : public Engine {
 public:
  /// Throws InputError for a wrong option, or if the optimizer has a parameter from outside the model, which
  /// nothing would reduce or save.
  Trainer(World& world, DistributedModule& model, torch::optim::Optimizer& optimizer, Loss loss,
          const TrainerOptions& options = {})
      : Engine(world, options.accumulation),
        step_(*this, model, optimizer, options),
        loss_(std::move(loss)) {}

  template <typename Data>
  const State& run(Data&& data, const RunOptions& options = {}) {
    const auto step = [this](auto&& batch) { step_.add_batch([&] { return loss_(batch); }, batch_place()); };
    return Engine::run(std::forward<Data>(data), step, options);
  }

 private:
  void finish_step() override { step_.finish(batch_place()); }

  detail::TrainStep step_;
  Loss loss_;
};

/// `loss` takes a batch and returns its mean loss. World, model and optimizer must outlive the trainer.
template <typename Loss>
Trainer<Loss> make_trainer(World& world, DistributedModule& model, torch::optim::Optimizer& optimizer,
                           Loss loss, const TrainerOptions& options = {}) {
  return {world, model, optimizer, std::move(loss), options};
}

}  // namespace muster
