#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <muster/distributed_data_parallel.h>
#include <muster/engine.h>

namespace muster {

namespace detail {

/// The part of a trainer that does not depend on the type of the batch.
class TrainStep {
 public:
  TrainStep(Engine& engine, DistributedModule& model, torch::optim::Optimizer& optimizer);
  void operator()(const std::function<at::Tensor()>& loss);

 private:
  void enter_training_mode();
  void note_modes();

  Engine& engine_;
  DistributedModule& model_;
  torch::optim::Optimizer& optimizer_;
  std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>>
      modes_;  // of the layers, when last training
  bool diverged_ = false;
};

}  // namespace detail

/// An engine whose step computes a loss, runs backward and updates the weights. It tracks "model" and
/// "optimizer", and records the loss of the global batch as "train/loss". After an evaluation it puts the
/// model back into training mode, but for the layers that were set to eval() before.
template <typename Loss>
class Trainer : public Engine {
 public:
  /// Throws InputError if the optimizer has a parameter from outside the model, which nothing would reduce or
  /// save.
  Trainer(World& world, DistributedModule& model, torch::optim::Optimizer& optimizer, Loss loss)
      : Engine(world), step_(*this, model, optimizer), loss_(std::move(loss)) {}

  template <typename Data>
  const State& run(Data&& data, const RunOptions& options = {}) {
    const auto step = [this](auto&& batch) { step_([&] { return loss_(batch); }); };
    return Engine::run(std::forward<Data>(data), step, options);
  }

 private:
  detail::TrainStep step_;
  Loss loss_;
};

/// `loss` takes a batch and returns its mean loss. The other arguments must outlive the trainer.
template <typename Loss>
Trainer<Loss> make_trainer(World& world, DistributedModule& model, torch::optim::Optimizer& optimizer,
                           Loss loss) {
  return {world, model, optimizer, std::move(loss)};
}

}  // namespace muster
