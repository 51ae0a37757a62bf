#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <muster/world.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

namespace muster {

struct DataParallelOptions {
  /// Has the model's BatchNorm layers, unmodified, normalise over the global batch while training.
  bool sync_batch_norm = false;
  /// Copies rank 0's buffers, such as the running statistics of local BatchNorm, to all ranks after backward.
  bool broadcast_buffers = true;
  /// Gradients are reduced in buckets of about this size.
  std::int64_t bucket_bytes = std::int64_t{25} << 20;
};

/// The part of DistributedDataParallel that does not depend on the model's type.
class DistributedModule {
 public:
  DistributedModule(const DistributedModule&) = delete;
  DistributedModule& operator=(const DistributedModule&) = delete;
  virtual ~DistributedModule();

  virtual torch::nn::Module& module() const = 0;
  /// The model's parameters, with a tied one once.
  std::vector<at::Tensor> parameters() const;
  void train(bool on = true) { module_->train(on); }
  void eval() { module_->eval(); }

 protected:
  DistributedModule(std::shared_ptr<torch::nn::Module> module, World& world,
                    const DataParallelOptions& options);

  /// What must be in force, on this thread, while the model's forward runs.
  [[nodiscard]] std::shared_ptr<void> forward_scope() const;

 private:
  struct Links;
  std::shared_ptr<torch::nn::Module> module_;
  std::unique_ptr<Links> links_;  // none in a world of one
};

/// Keeps a model the same on all ranks. It starts with rank 0's weights. If each rank's loss is a mean over
/// its batch, then after backward() every `.grad` is that of one process on the global batch. A parameter
/// that no rank used gets no gradient.
///
/// Construction is collective, and so is every backward(), and with sync-BN every forward in training mode.
/// Forward in evaluation mode never communicates. A `.grad` is a view of a bucket that the next backward()
/// overwrites: clone it to keep it.
template <std::derived_from<torch::nn::Module> Model>
class DistributedDataParallel : public DistributedModule {
 public:
  /// Throws InputError, naming the tensor, if the models of the ranks differ in shape.
  DistributedDataParallel(const std::shared_ptr<Model>& model, World& world,
                          const DataParallelOptions& options = {})
      : DistributedModule(model, world, options), model_(model.get()) {}
  DistributedDataParallel(const torch::nn::ModuleHolder<Model>& model, World& world,
                          const DataParallelOptions& options = {})
      : DistributedDataParallel(model.ptr(), world, options) {}
  DistributedDataParallel(Model&& model, World& world, const DataParallelOptions& options = {})
      : DistributedDataParallel(std::make_shared<Model>(std::move(model)), world, options) {}

  template <typename... Arguments>
  decltype(auto) forward(Arguments&&... arguments) {
    const auto scope = forward_scope();
    return model_->forward(std::forward<Arguments>(arguments)...);
  }

  template <typename... Arguments>
  decltype(auto) operator()(Arguments&&... arguments) {
    return forward(std::forward<Arguments>(arguments)...);
  }

  /// The model itself. Called directly, its gradients are still reduced, but its BatchNorm is local.
  Model& module() const override { return *model_; }

 private:
  Model* model_;
};

}  // namespace muster
