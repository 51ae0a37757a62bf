#include <muster/trainer.h>
#include <torch/optim/optimizer.h>

#include "runtime/checkpoint/entries.h"

namespace muster::detail {

void train_step(Engine& engine, DistributedModule& model, torch::optim::Optimizer& optimizer,
                const std::function<at::Tensor()>& loss) {
  if (!model.module().is_training()) model.train();  // only then, so that a layer set to eval() stays so
  optimizer.zero_grad();
  const at::Tensor local = loss();
  if (!local.defined() || local.numel() != 1) {
    throw InputError("the loss function must return one number, not " + checkpoint::describe(local));
  }
  local.backward();
  optimizer.step();

  const double share = engine.world().batch_share();
  const at::Tensor global = checkpoint::number(share > 0 ? share * local.item<double>() : 0.0);
  engine.world().communicator().all_reduce(global);
  engine.record("train/loss", global.item<double>());
}

}  // namespace muster::detail
