#include <algorithm>
#include <map>
#include <optional>
#include <sstream>
#include <unordered_set>

#include <ATen/ATen.h>
#include <muster/distributed_data_parallel.h>
#include <torch/nn/modules/batchnorm.h>

#include "runtime/checkpoint/entries.h"
#include "runtime/parallel/reducer.h"
#include "runtime/parallel/sync_batch_norm.h"

namespace muster {
namespace {

using parallel::NamedTensor;
using TensorSet = std::unordered_set<const c10::TensorImpl*>;

// Leaves out what is undefined, tied to an earlier tensor, or in `skipped`.
std::vector<NamedTensor> distinct(const torch::OrderedDict<std::string, at::Tensor>& tensors,
                                  TensorSet skipped = {}) {
  std::vector<NamedTensor> result;
  for (const auto& item : tensors) {
    if (item.value().defined() && skipped.insert(item.value().unsafeGetTensorImpl()).second) {
      result.push_back({item.key(), item.value()});
    }
  }
  return result;
}

TensorSet batch_norm_buffers(const std::shared_ptr<torch::nn::Module>& module) {
  TensorSet buffers;
  for (const auto& layer : module->modules()) {
    if (!layer->as<torch::nn::BatchNorm1d>() && !layer->as<torch::nn::BatchNorm2d>() &&
        !layer->as<torch::nn::BatchNorm3d>()) {
      continue;
    }
    for (const at::Tensor& buffer : layer->buffers()) buffers.insert(buffer.unsafeGetTensorImpl());
  }
  return buffers;
}

// Strides count too, since buckets hold gradients in the layout of their parameters.
void check_same_on_all_ranks(const std::vector<NamedTensor>& tensors, const Communicator& channel) {
  std::string own;
  for (const auto& [name, tensor] : tensors) {
    own += c10::str("'", name, "' as ", checkpoint::describe(tensor),
                    tensor.requires_grad() ? "" : " without gradient",
                    tensor.is_contiguous() ? "" : c10::str(" with strides ", tensor.strides()), "\n");
  }
  own += "nothing more\n";
  std::string first = own;
  channel.broadcast(first);

  std::string difference;
  std::istringstream own_lines(own);
  std::istringstream first_lines(first);
  for (std::string a, b; difference.empty() && std::getline(first_lines, a) && std::getline(own_lines, b);) {
    if (a != b) difference = c10::str("rank 0 has ", a, " where rank ", channel.rank(), " has ", b);
  }
  for (const std::string& any : channel.all_gather(difference)) {
    if (!any.empty()) throw InputError("the models of the ranks differ: " + any);
  }
}

// One message for each element type, since buffers are many and small.
void broadcast_together(const std::vector<NamedTensor>& buffers, const Communicator& channel) {
  std::map<at::ScalarType, std::vector<at::Tensor>> by_type;
  // variable_data(): to a graph that is still to be run backward, this is no change in place.
  for (const auto& [name, tensor] : buffers) by_type[tensor.scalar_type()].push_back(tensor.variable_data());
  for (const auto& [type, tensors] : by_type) {
    std::vector<at::Tensor> rows;
    for (const at::Tensor& tensor : tensors) rows.push_back(tensor.flatten());
    const at::Tensor flat = at::cat(rows);
    channel.broadcast(flat);
    std::int64_t offset = 0;
    for (const at::Tensor& tensor : tensors) {
      tensor.copy_(flat.narrow(0, offset, tensor.numel()).view_as(tensor));
      offset += tensor.numel();
    }
  }
}

}  // namespace

// All that ties the model to those of the other ranks.
struct DistributedModule::Links {
  Links(const std::shared_ptr<torch::nn::Module>& module, const World& ranks,
        const DataParallelOptions& options)
      : world(ranks) {
    const Communicator channel = world.communicator().duplicate();
    std::vector<NamedTensor> tensors = distinct(module->named_parameters());
    std::vector<NamedTensor> trained;
    for (const NamedTensor& parameter : tensors)
      (parameter.tensor.requires_grad() ? trained : frozen).push_back(parameter);
    std::ranges::copy(distinct(module->named_buffers()), std::back_inserter(tensors));
    check_same_on_all_ranks(tensors, channel);
    for (const auto& [name, tensor] : tensors) channel.broadcast(tensor);

    std::vector<NamedTensor> drifting;  // buffers that may come to differ between ranks
    if (options.broadcast_buffers) {
      drifting = distinct(module->named_buffers(),
                          options.sync_batch_norm ? batch_norm_buffers(module) : TensorSet());
    }
    if (options.sync_batch_norm) batch_norm_channel = channel.duplicate();
    reducer.emplace(trained, world, channel, options.bucket_bytes,
                    [drifting, channel] { broadcast_together(drifting, channel); });
  }

  const World& world;
  std::vector<NamedTensor> frozen;
  std::optional<Communicator> batch_norm_channel;
  std::optional<parallel::Reducer> reducer;
};

DistributedModule::DistributedModule(std::shared_ptr<torch::nn::Module> module, World& world,
                                     const DataParallelOptions& options)
    : module_(std::move(module)) {
  if (!module_) throw InputError("DistributedDataParallel got no model");
  if (options.bucket_bytes < 1) throw InputError("bucket_bytes must be at least 1");
  module_->to(world.device());
  if (world.size() > 1) links_ = std::make_unique<Links>(module_, world, options);
}

DistributedModule::~DistributedModule() = default;

std::vector<at::Tensor> DistributedModule::parameters() const {
  std::vector<at::Tensor> tensors;
  for (const NamedTensor& parameter : distinct(module_->named_parameters()))
    tensors.push_back(parameter.tensor);
  return tensors;
}

std::shared_ptr<void> DistributedModule::forward_scope() const {
  if (!links_) return nullptr;
  for (const auto& [name, tensor] : links_->frozen) {
    if (!tensor.requires_grad()) continue;
    throw InputError("'" + name +
                     "' was frozen when the model was wrapped, so its gradient would not be reduced; "
                     "wrap the model first and freeze it then");
  }
  std::optional<parallel::BatchGroup> group;
  if (links_->batch_norm_channel && module_->is_training()) {
    group = {*links_->batch_norm_channel, links_->world.batch_share()};
  }
  return std::make_shared<parallel::SyncBatchNormScope>(std::move(group));
}

}  // namespace muster
