#pragma once

#include <functional>
#include <utility>

#include <muster/distributed_data_parallel.h>
#include <muster/engine.h>

namespace muster {

namespace detail {
void train_step(Engine& engine, DistributedModule& model, torch::optim::Optimizer& optimizer,
                const std::function<at::Tensor()>& loss);
}

/// An engine whose step computes a loss, runs backward and updates the weights. It tracks "model" and
/// "optimizer", and records the loss of the global batch as "train/loss".
template <typename Loss>
class Trainer : public Engine {
 public:
  Trainer(World& world, DistributedModule& model, torch::optim::Optimizer& optimizer, Loss loss)
      : Engine(world), model_(model), optimizer_(optimizer), loss_(std::move(loss)) {
    track("model", stateful(model.module()));
    track("optimizer", stateful(optimizer, model.module()));
  }

  template <typename Data>
  const State& run(Data&& data, const RunOptions& options = {}) {
    const auto step = [this](auto&& batch) {
      detail::train_step(*this, model_, optimizer_, [&] { return loss_(batch); });
    };
    return Engine::run(std::forward<Data>(data), step, options);
  }

 private:
  DistributedModule& model_;
  torch::optim::Optimizer& optimizer_;
  Loss loss_;
};

/// `loss` takes a batch and returns its mean loss. The other arguments must outlive the trainer.
template <typename Loss>
Trainer<Loss> make_trainer(World& world, DistributedModule& model, torch::optim::Optimizer& optimizer,
                           Loss loss) {
  return {world, model, optimizer, std::move(loss)};
}

}  // namespace muster
