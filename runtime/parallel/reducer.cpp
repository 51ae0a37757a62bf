#include "runtime/parallel/reducer.h"

#include <algorithm>
#include <map>
#include <utility>

#include <ATen/ATen.h>

#include "collectives/rank0_scope.h"
#include "runtime/torch_internals.h"

namespace muster::parallel {
namespace {

// The first bucket is small, so that communication starts early.
constexpr std::int64_t kFirstBucketBytes = 1 << 20;

// Each gradient starts on a cache line.
std::int64_t padded_elements(const at::Tensor& parameter) {
  const std::int64_t line = 64 / parameter.element_size();
  return (parameter.numel() + line - 1) / line * line;
}

}  // namespace

Reducer::Reducer(const std::vector<NamedTensor>& parameters, const World& world, Communicator channel,
                 std::int64_t bucket_bytes, std::function<void()> on_reduced)
    : world_(world),
      channel_(std::move(channel)),
      on_reduced_(std::move(on_reduced)),
      buckets_(plan(parameters, bucket_bytes)) {
  for (const auto& [name, tensor] : parameters) {
    if (torch_internals::has_gradient_hook(tensor)) {
      throw InputError("'" + name + "' already belongs to another DistributedDataParallel");
    }
  }
  for (Bucket& bucket : buckets_) allocate(bucket);
  for (Bucket& bucket : buckets_) {
    for (Slot& slot : bucket.slots) {
      torch_internals::set_gradient_hook(slot.parameter.tensor,
                                         [this, &bucket, &slot] { on_gradient(bucket, slot); });
    }
  }
}

Reducer::~Reducer() {
  for (const Bucket& bucket : buckets_) {
    for (const Slot& slot : bucket.slots) torch_internals::set_gradient_hook(slot.parameter.tensor, nullptr);
  }
}

// Backward reaches the parameters in about the reverse of their order. A bucket holds one element type.
std::vector<Reducer::Bucket> Reducer::plan(const std::vector<NamedTensor>& parameters,
                                           std::int64_t bucket_bytes) {
  struct Open {
    std::size_t index;
    std::int64_t room;
  };
  std::vector<Bucket> buckets;
  std::map<at::ScalarType, Open> open;
  for (std::size_t i = parameters.size(); i-- > 0;) {
    const at::Tensor& tensor = parameters[i].tensor;
    Open& current = open[tensor.scalar_type()];
    if (current.room <= 0) {
      current = {buckets.size(), buckets.empty() ? std::min(kFirstBucketBytes, bucket_bytes) : bucket_bytes};
      buckets.emplace_back();
    }
    buckets[current.index].slots.push_back({.parameter = parameters[i]});
    current.room -= tensor.numel() * tensor.element_size();
  }
  return buckets;
}

void Reducer::allocate(Bucket& bucket) const {
  std::int64_t elements = std::ssize(bucket.slots);
  for (const Slot& slot : bucket.slots) elements += padded_elements(slot.parameter.tensor);
  bucket.data = channel_.allocate(elements, bucket.slots.front().parameter.tensor.scalar_type());
  std::int64_t offset = 0;
  for (Slot& slot : bucket.slots) {
    const at::Tensor& parameter = slot.parameter.tensor;
    const at::Tensor flat = bucket.data.narrow(0, offset, parameter.numel());
    // variable_data() has the same memory but is no view to autograd, which would refuse zero_grad's
    // detach_().
    slot.gradient =
        (parameter.is_non_overlapping_and_dense() ? flat.as_strided(parameter.sizes(), parameter.strides())
                                                  : flat.view(parameter.sizes()))
            .variable_data();
    offset += padded_elements(parameter);
  }
  bucket.used = bucket.data.slice(0, offset).fill_(1);
}

void Reducer::on_gradient(Bucket& bucket, Slot& slot) {
  collectives::Rank0Scope::refuse("backward() through a DistributedDataParallel");
  if (slot.filled) {
    throw Error(
        "'" + slot.parameter.name +
        "' got a second gradient before the first was reduced: an earlier backward() failed half way, "
        "or one runs inside another");
  }
  fill(bucket, slot);
  if (!std::exchange(in_backward_, true)) torch_internals::at_end_of_backward([this] { finish(); });
  start_full_buckets();
}

// `.grad` may hold earlier steps' sums too. They are the same on all ranks, and the shares add up to 1.
void Reducer::fill(Bucket& bucket, Slot& slot) const {
  at::Tensor& gradient = slot.parameter.tensor.mutable_grad();
  const double share = world_.batch_share();
  if (gradient.defined() && gradient.scalar_type() != slot.gradient.scalar_type()) {
    throw Error("'" + slot.parameter.name + "' has changed its type; convert the model before wrapping it");
  }
  if (gradient.defined() && share > 0) {
    at::mul_out(slot.gradient, gradient.detach().to_dense(), share);
  } else {
    slot.gradient.zero_();  // not times zero: a stand-in's gradient may be NaN
    bucket.used[&slot - bucket.slots.data()].zero_();
  }
  gradient = slot.gradient;
  slot.filled = true;
  ++bucket.filled;
}

void Reducer::start_full_buckets() {
  for (; started_ < buckets_.size() && buckets_[started_].filled == buckets_[started_].slots.size();
       ++started_) {
    buckets_[started_].reduction = channel_.all_reduce_async(buckets_[started_].data);
  }
}

void Reducer::finish() {
  for (Bucket& bucket : buckets_) {
    for (Slot& slot : bucket.slots) {
      if (!slot.filled) fill(bucket, slot);
    }
  }
  start_full_buckets();
  for (Bucket& bucket : buckets_) {
    bucket.reduction->wait();
    const at::Tensor unused = bucket.used == 0;
    const bool* is_unused = unused.const_data_ptr<bool>();
    for (Slot& slot : bucket.slots) {
      if (*is_unused++) slot.parameter.tensor.mutable_grad().reset();
      slot.filled = false;
    }
    bucket.used.fill_(1);
    bucket.filled = 0;
  }
  started_ = 0;
  in_backward_ = false;
  on_reduced_();
}

}  // namespace muster::parallel
