#pragma once

#include <cstdint>
#include <memory>

#include <muster/compression.h>
#include <muster/state_dict.h>
#include <muster/world.h>

// Horovod's manner: the model stays as it is, and the optimizer is wrapped. All calls here are collective.
namespace muster {

namespace parallel {
class Reducer;
}

struct DistributedOptimizerOptions {
  /// Only every so many backward passes communicate. They add up as under DistributedModule::no_sync().
  int backward_passes_per_step = 1;
  Compression compression = Compression::None;
  /// Gradients are reduced in buckets of about this size.
  std::int64_t bucket_bytes = std::int64_t{25} << 20;
};

/// Reduces the gradients of an optimizer's parameters while backward runs, as DistributedDataParallel does.
/// It neither moves the model nor makes it the same on all ranks: see broadcast_parameters().
class DistributedOptimizer {
 public:
  /// `optimizer` must outlive this. Throws InputError if its parameters differ between ranks in number or
  /// form, or are not on the world's device.
  DistributedOptimizer(torch::optim::Optimizer& optimizer, World& world,
                       const DistributedOptimizerOptions& options = {});
  DistributedOptimizer(const DistributedOptimizer&) = delete;
  DistributedOptimizer& operator=(const DistributedOptimizer&) = delete;
  ~DistributedOptimizer();

  /// Reduces the gradients unless backward has done so: after fewer passes than a step has, or when they were
  /// computed by hand. step() does this too; call it first to clip them.
  void synchronize();
  void step();
  void zero_grad(bool set_to_none = true);

  torch::optim::Optimizer& optimizer() const { return optimizer_; }

 private:
  torch::optim::Optimizer& optimizer_;
  bool reduced_ = false;
  std::unique_ptr<parallel::Reducer> reducer_;
};

/// Overwrites the tensors with those of rank `root`. Throws InputError if they differ in name or form.
void broadcast_parameters(const StateDict& state, const World& world, int root = 0);
/// The same for a module's parameters and buffers.
void broadcast_parameters(const torch::nn::Module& module, const World& world, int root = 0);

/// Overwrites the optimizer's state and options with those of rank `root`, through its save() and load().
void broadcast_optimizer_state(torch::optim::Optimizer& optimizer, const World& world, int root = 0);

}  // namespace muster
