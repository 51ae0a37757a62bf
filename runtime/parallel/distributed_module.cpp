#include <algorithm>
#include <optional>

#include <muster/distributed_data_parallel.h>
#include <muster/sync_batch_norm.h>

#include "runtime/link/loop_signs.h"
#include "runtime/parallel/batch_norm_scope.h"
#include "runtime/parallel/reducer.h"
#include "runtime/parallel/shard_reducer.h"

namespace muster {
namespace {

using parallel::distinct;
using parallel::NamedTensor;

// The layers that sync, as far as their types tell.
std::vector<std::shared_ptr<torch::nn::Module>> synced_layers(const torch::nn::Module& module,
                                                              bool stock_too) {
  std::vector<std::shared_ptr<torch::nn::Module>> layers = module.modules();
  std::erase_if(layers, [&](const std::shared_ptr<torch::nn::Module>& layer) {
    const bool stock = layer->as<torch::nn::BatchNorm1d>() || layer->as<torch::nn::BatchNorm2d>() ||
                       layer->as<torch::nn::BatchNorm3d>();
    return stock ? !stock_too : !layer->as<SyncBatchNorm>();
  });
  return layers;
}

parallel::TensorSet buffers_of(const std::vector<std::shared_ptr<torch::nn::Module>>& layers) {
  parallel::TensorSet buffers;
  for (const auto& layer : layers) {
    for (const at::Tensor& buffer : layer->buffers()) buffers.insert(buffer.unsafeGetTensorImpl());
  }
  return buffers;
}

void check_for_reproducible_run(const DataParallelOptions& options) {
  if (options.compression != Compression::None)
    throw InputError(
        "a reproducible run cannot compress gradients, since other ranks would round other sums");
  if (!options.broadcast_buffers)
    throw InputError("a reproducible run needs broadcast_buffers, since its buffers follow shard 0");
}

}  // namespace

// All that ties the model to those of the other ranks.
struct DistributedModule::Links {
  Links(const torch::nn::Module& module, const World& ranks, const DataParallelOptions& options)
      : world(ranks), channel(world.communicator().duplicate()), stock_layers_sync(options.sync_batch_norm) {
    const int group = options.sync_batch_norm_group;
    if (group < 0) throw InputError("sync_batch_norm_group must be at least 0");
    const int shards = world.reproducible_shards();
    if (shards > 0) check_for_reproducible_run(options);
    const auto layers = synced_layers(module, stock_layers_sync);
    const bool syncs = stock_layers_sync || !layers.empty();
    const parallel::ReducerOptions reduction{.bucket_bytes = options.bucket_bytes,
                                             .compression = options.compression,
                                             .shares_backward = syncs,
                                             .on_reduced = [this] { share_buffers(); }};

    std::vector<NamedTensor> tensors = distinct(module.named_parameters());
    std::vector<NamedTensor> trained;
    for (const NamedTensor& parameter : tensors) {
      (parameter.tensor.requires_grad() ? trained : frozen).push_back(parameter);
    }
    std::ranges::copy(distinct(module.named_buffers()), std::back_inserter(tensors));
    const std::string settings =
        c10::str(reduction.checked(), syncs ? c10::str(", sync-BN group ", group) : "",
                 options.broadcast_buffers ? "" : ", local buffers",
                 shards > 0 ? c10::str(", reproducible ", shards) : "");
    check_same_on_all_ranks(tensors, settings, channel);
    if (shards > 0) {
      shard_reducer.emplace(trained, distinct(module.named_buffers()), world, channel);
    } else {
      reducer = std::make_shared<parallel::Reducer>(trained, world, channel, reduction);
    }
    if (world.size() == 1) return;

    for (const auto& [name, tensor] : tensors) channel.broadcast(tensor);
    if (shard_reducer) return;
    if (syncs) batch_norm_channel = channel.split(group == 0 ? 0 : world.rank() / group);
    if (options.broadcast_buffers) {
      const bool one_group = group == 0 || group >= world.size();
      drifting = distinct(module.named_buffers(), one_group ? buffers_of(layers) : parallel::TensorSet());
    }
  }

  // After a loop over uneven batches, the weights are not known.
  void share_buffers() const {
    broadcast_together(drifting, world.weights_ ? world.weights_->first_rank : 0, channel);
  }

  parallel::Reducer& usual_reducer() const {
    if (!reducer) parallel::ShardReducer::refuse_other_loops();
    return *reducer;
  }

  const World& world;
  Communicator channel;
  bool stock_layers_sync;
  std::vector<NamedTensor> frozen;
  std::vector<NamedTensor> drifting;  // buffers that may come to differ between ranks
  std::optional<Communicator> batch_norm_channel;
  std::shared_ptr<parallel::Reducer> reducer;
  std::optional<parallel::ShardReducer> shard_reducer;  // in its place, in a reproducible run
};

DistributedModule::DistributedModule(std::shared_ptr<torch::nn::Module> module, World& world,
                                     const DataParallelOptions& options)
    : module_(std::move(module)) {
  if (!module_) throw InputError("DistributedDataParallel got no model");
  module_->to(world.device());
  links_ = std::make_unique<Links>(*module_, world, options);
}

DistributedModule::~DistributedModule() = default;

std::vector<at::Tensor> DistributedModule::parameters() const {
  std::vector<at::Tensor> tensors;
  for (const NamedTensor& parameter : distinct(module_->named_parameters()))
    tensors.push_back(parameter.tensor);
  return tensors;
}

NoSync DistributedModule::no_sync(bool on) { return NoSync(on ? links_->usual_reducer().defer() : nullptr); }

void DistributedModule::reduce_gradients() { links_->usual_reducer().reduce(); }

parallel::ShardReducer* DistributedModule::shard_reducer() const {
  return links_->shard_reducer ? &*links_->shard_reducer : nullptr;
}

std::shared_ptr<void> DistributedModule::forward_scope() const {
  link::note_forward(module_->is_training() && c10::GradMode::is_enabled());
  for (const auto& [name, tensor] : links_->frozen) {
    if (!tensor.requires_grad()) continue;
    throw InputError("'" + name +
                     "' was frozen when the model was wrapped, so its gradient would not be reduced; "
                     "wrap the model first and freeze it then");
  }
  std::optional<parallel::BatchGroup> group;
  if (links_->batch_norm_channel && module_->is_training()) {
    group = {*links_->batch_norm_channel, links_->world.batch_share(),
             [weak = std::weak_ptr(links_->reducer)] {
               if (const auto reducer = weak.lock()) reducer->agree_on_overlap();
             }};
  }
  return std::make_shared<parallel::BatchNormScope>(std::move(group), links_->stock_layers_sync);
}

}  // namespace muster
