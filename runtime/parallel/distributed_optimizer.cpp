#include <sstream>

#include <muster/distributed_optimizer.h>
#include <torch/optim/optimizer.h>
#include <torch/serialize/archive.h>

#include "runtime/parallel/reducer.h"
#include "runtime/parallel/shard_reducer.h"
#include "runtime/torch_internals.h"

namespace muster {
namespace {

// An optimizer knows its parameters only by their place.
std::vector<parallel::NamedTensor> trained_by(const torch::optim::Optimizer& optimizer) {
  std::vector<parallel::NamedTensor> parameters;
  parallel::TensorSet seen;
  int place = 0;
  for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::Tensor& tensor : group.params()) {
      const std::string name = "#" + std::to_string(place++);
      if (tensor.requires_grad() && seen.insert(tensor.unsafeGetTensorImpl()).second) {
        parameters.push_back({name, tensor});
      }
    }
  }
  return parameters;
}

}  // namespace

DistributedOptimizer::DistributedOptimizer(torch::optim::Optimizer& optimizer, World& world,
                                           const DistributedOptimizerOptions& options)
    : optimizer_(optimizer) {
  if (world.reproducible_shards() > 0) parallel::ShardReducer::refuse_other_loops();
  const std::vector<parallel::NamedTensor> parameters = trained_by(optimizer);
  for (const auto& [name, tensor] : parameters) {
    if (tensor.device() == world.device()) continue;
    throw InputError(c10::str("the optimizer's parameter ", name, " is on ", tensor.device(),
                              "; move the model to world.device(), which is ", world.device()));
  }
  const parallel::ReducerOptions reduction{.bucket_bytes = options.bucket_bytes,
                                           .compression = options.compression,
                                           .passes_per_reduction = options.backward_passes_per_step,
                                           .on_reduced = [this] { reduced_ = true; }};
  const Communicator channel = world.communicator().duplicate();
  check_same_on_all_ranks(parameters, reduction.checked(), channel);
  reducer_ = std::make_unique<parallel::Reducer>(parameters, world, channel, reduction);
}

DistributedOptimizer::~DistributedOptimizer() = default;

void DistributedOptimizer::synchronize() {
  if (!reduced_ || reducer_->is_accumulating()) reducer_->reduce();
}

void DistributedOptimizer::step() {
  for (const auto& [name, tensor] : trained_by(optimizer_)) {
    if (torch_internals::has_gradient_hook(tensor)) continue;
    throw InputError("the optimizer's parameter " + name +
                     " was frozen or missing when the optimizer was wrapped, so its gradient is not reduced");
  }
  synchronize();
  optimizer_.step();
  reduced_ = false;
}

void DistributedOptimizer::zero_grad(bool set_to_none) {
  optimizer_.zero_grad(set_to_none);
  reduced_ = false;
}

void broadcast_parameters(const StateDict& state, const World& world, int root) {
  std::vector<parallel::NamedTensor> tensors;
  for (const auto& [name, tensor] : state) tensors.push_back({name, tensor.detach()});
  check_same_on_all_ranks(tensors, c10::str("root ", root), world.communicator());
  for (const auto& [name, tensor] : tensors) world.communicator().broadcast(tensor, root);
}

void broadcast_parameters(const torch::nn::Module& module, const World& world, int root) {
  broadcast_parameters(state_dict(module), world, root);
}

void broadcast_optimizer_state(torch::optim::Optimizer& optimizer, const World& world, int root) {
  torch::serialize::OutputArchive own;
  optimizer.save(own);  // on all ranks, since a sharded optimizer gathers its state
  std::ostringstream saved;
  if (world.rank() == root) own.save_to(saved);
  std::string bytes = std::move(saved).str();
  world.communicator().broadcast(bytes, root);
  if (world.rank() == root) return;
  torch::serialize::InputArchive archive;
  archive.load_from(bytes.data(), bytes.size(), world.device());
  optimizer.load(archive);
}

}  // namespace muster
