#include <utility>

#include <ATen/ATen.h>
#include <muster/communicator.h>

#include "collectives/channel.h"
#include "collectives/rank0_scope.h"

namespace muster {
namespace {

using collectives::Channel;
using collectives::OperationQueue;
using collectives::Rank0Scope;

void check_tensor(const char* operation, const at::Tensor& tensor) {
  Rank0Scope::refuse(operation);
  if (!tensor.defined() || !tensor.is_cpu() || tensor.layout() != at::kStrided) {
    throw Error(std::string(operation) + " needs a dense tensor on the CPU");
  }
}

void check_reducible(at::ScalarType type, ReduceOp op) {
  const bool real = type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16;
  const bool whole = type == at::kChar || type == at::kByte || type == at::kInt || type == at::kLong;
  if (real || (whole && op != ReduceOp::Mean)) return;
  throw Error(std::string("all_reduce cannot ") + (whole ? "take the mean of" : "reduce") +
              " a tensor of type " + c10::toString(type));
}

// Gives `change` the elements of `tensor` side by side, and puts the result back.
template <typename Change>
void in_place(const at::Tensor& tensor, const Change& change) {
  const at::Tensor packed = tensor.contiguous();
  change(packed);
  if (!packed.is_same(tensor)) tensor.copy_(packed);
}

OperationQueue::Operation reduction(const Channel& channel, const at::Tensor& tensor, ReduceOp op) {
  check_tensor("all_reduce", tensor);
  check_reducible(tensor.scalar_type(), op);
  return [backend = channel.backend, size = channel.connector->size(), tensor = tensor.detach(), op] {
    in_place(tensor, [&](const at::Tensor& packed) {
      backend->all_reduce(packed, op == ReduceOp::Mean ? ReduceOp::Sum : op);
      if (op == ReduceOp::Mean) packed.div_(size);
    });
  };
}

at::Tensor length_of(std::string_view bytes) { return at::scalar_tensor(std::ssize(bytes), at::kLong); }

at::Tensor view_of(std::string& bytes) { return at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte); }

}  // namespace

Work::Work(std::shared_ptr<Channel> channel, std::uint64_t ticket)
    : channel_(std::move(channel)), ticket_(ticket) {}

void Work::wait() const { channel_->queue.wait(ticket_); }

Communicator::Communicator(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}

int Communicator::rank() const { return channel_->connector->rank(); }

int Communicator::size() const { return channel_->connector->size(); }

std::string_view Communicator::backend() const { return channel_->backend->name(); }

void Communicator::all_reduce(const at::Tensor& tensor, ReduceOp op) const {
  channel_->queue.run(reduction(*channel_, tensor, op));
}

Work Communicator::all_reduce_async(const at::Tensor& tensor, ReduceOp op) const {
  return {channel_, channel_->queue.start(reduction(*channel_, tensor, op))};
}

void Communicator::broadcast(const at::Tensor& tensor, int root) const {
  check_tensor("broadcast", tensor);
  if (root < 0 || root >= size()) {
    throw Error("cannot broadcast from rank " + std::to_string(root) + " in a world of " +
                std::to_string(size()));
  }
  in_place(tensor.detach(), [&](const at::Tensor& packed) {
    channel_->queue.run([&] { channel_->backend->broadcast(packed, root); });
  });
}

void Communicator::broadcast(std::string& bytes, int root) const {
  const at::Tensor length = length_of(bytes);
  broadcast(length, root);
  bytes.resize(length.item<std::int64_t>());
  if (!bytes.empty()) broadcast(view_of(bytes), root);
}

at::Tensor Communicator::all_gather(const at::Tensor& tensor) const {
  check_tensor("all_gather", tensor);
  std::vector<std::int64_t> shape = tensor.sizes().vec();
  shape.insert(shape.begin(), size());
  const at::Tensor input = tensor.detach().contiguous();
  at::Tensor output = at::empty(shape, input.options());
  channel_->queue.run([&] { channel_->backend->all_gather(input, output); });
  return output;
}

std::vector<std::string> Communicator::all_gather(std::string_view bytes) const {
  const at::Tensor lengths = all_gather(length_of(bytes));
  std::string padded(bytes);
  padded.resize(lengths.max().item<std::int64_t>());
  const at::Tensor rows = all_gather(view_of(padded));
  std::vector<std::string> result(size());
  for (std::size_t rank = 0; rank < result.size() && !padded.empty(); ++rank) {
    result[rank].assign(static_cast<const char*>(rows.const_data_ptr()) + rank * padded.size(),
                        lengths.const_data_ptr<std::int64_t>()[rank]);
  }
  return result;
}

void Communicator::barrier() const {
  Rank0Scope::refuse("barrier");
  channel_->queue.run([&] { channel_->backend->barrier(); });
}

at::Tensor Communicator::allocate(std::int64_t elements, at::ScalarType type) const {
  Rank0Scope::refuse("allocate");
  if (elements < 0) throw Error("cannot allocate " + std::to_string(elements) + " elements");
  at::Tensor tensor;
  channel_->queue.run([&] { tensor = channel_->backend->allocate(elements, type); });
  return tensor;
}

Communicator Communicator::duplicate() const {
  barrier();  // unlike the rendezvous, it notices a dead rank
  return Communicator(std::make_shared<Channel>(channel_->connector));
}

}  // namespace muster
