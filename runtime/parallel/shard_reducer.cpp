#include "runtime/parallel/shard_reducer.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include "cluster/vital_signs.h"
#include "runtime/data/loop_weights.h"
#include "runtime/torch_internals.h"

namespace muster::parallel {
namespace {

constexpr std::int64_t kSlotAlignment = 16;  // elements, so that each gradient starts on a cache line

at::Tensor as_real(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor) : tensor;
}

std::vector<at::Tensor> copies_of(const std::vector<NamedTensor>& tensors) {
  std::vector<at::Tensor> copies;
  copies.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) copies.push_back(tensor.detach().clone());
  return copies;
}

void put_back(const std::vector<NamedTensor>& tensors, const std::vector<at::Tensor>& copies) {
  for (std::size_t i = 0; i < copies.size(); ++i) tensors[i].tensor.detach().copy_(copies[i]);
}

}  // namespace

ShardReducer::ShardReducer(std::vector<NamedTensor> parameters, std::vector<NamedTensor> buffers,
                           const World& world, Communicator channel)
    : parameters_(std::move(parameters)),
      buffers_(std::move(buffers)),
      world_(world),
      channel_(std::move(channel)),
      own_shards_(data::shard_of({0, world.reproducible_shards()}, world.rank(), world.size())),
      sum_options_(at::device(world.device()).dtype(at::kFloat)),  // 16 bits would overflow with the weights
      offsets_{0},
      of_batch_(world.reproducible_shards()) {
  for (const auto& [name, tensor] : parameters_) {
    if (torch_internals::has_gradient_hook(tensor))
      throw InputError("'" + name + "' already belongs to a DistributedDataParallel");
    const at::Tensor real = as_real(tensor.detach());
    if (real.scalar_type() == at::kDouble) sum_options_ = sum_options_.dtype(at::kDouble);
    offsets_.push_back(offsets_.back() +
                       (real.numel() + kSlotAlignment - 1) / kSlotAlignment * kSlotAlignment);
  }
  sum_length_ = offsets_.back() + std::ssize(parameters_) + 1;
  pair_up();
  for (const auto& [name, tensor] : parameters_) {
    torch_internals::set_gradient_hook(tensor, [this] {
      if (!expects_gradients_) refuse_other_loops();
    });
  }
}

ShardReducer::~ShardReducer() {
  for (const auto& [name, tensor] : parameters_) torch_internals::set_gradient_hook(tensor, nullptr);
}

void ShardReducer::refuse_other_loops() {
  throw InputError(
      "in a reproducible run only a model's own trainer can compute its gradients; use make_trainer(), or "
      "leave out 'reproducible'");
}

// A channel for each two ranks that have a handover. One split makes those of pairs that share no rank.
void ShardReducer::pair_up() {
  const int rank = channel_.rank();
  std::set<std::pair<int, int>> unpaired;
  for (const Handover& handover : plan_handovers(world_.reproducible_shards(), channel_.size())) {
    unpaired.emplace(handover.to, handover.from);
    if (handover.to == rank || handover.from == rank) handovers_.push_back(handover);
  }
  while (!unpaired.empty()) {
    std::map<int, int> partners;
    std::erase_if(unpaired, [&](const std::pair<int, int>& pair) {
      if (partners.contains(pair.first) || partners.contains(pair.second)) return false;
      partners.insert({{pair.first, pair.second}, {pair.second, pair.first}});
      return true;
    });
    const int partner = partners.contains(rank) ? partners.at(rank) : rank;
    Communicator pair = channel_.split(std::min(rank, partner));
    if (partner != rank) pairs_.emplace(partner, std::move(pair));
  }
}

// Laid out like the parameter.
at::Tensor ShardReducer::slot(const at::Tensor& sum, std::size_t parameter) const {
  const at::Tensor like = as_real(parameters_[parameter].tensor);
  return like.is_non_overlapping_and_dense()
             ? sum.as_strided(like.sizes(), like.strides(), offsets_[parameter])
             : sum.narrow(0, offsets_[parameter], like.numel()).view(like.sizes());
}

at::Tensor ShardReducer::uses_in(const at::Tensor& sum) const { return sum.slice(0, offsets_.back(), -1); }

void ShardReducer::train_on_batch(const detail::BatchPlace& place,
                                  const std::function<void()>& forward_and_backward) {
  const data::Piece piece = *data::LoopWeights::piece_if_known(world_);
  if (place.index == 0) begin_step();
  if (piece.starts_shard) begin_shard(piece.shard);
  if (piece.own.count > 0) {
    expects_gradients_ = true;
    const auto no_longer = c10::make_scope_exit([this] { expects_gradients_ = false; });
    forward_and_backward();
  }
  const at::NoGradGuard no_grad;
  if (const double weight = data::LoopWeights::own_if_known(world_); weight > 0 && piece.own.count > 0)
    take_gradients(weight);
  for (const auto& [name, tensor] : parameters_) tensor.mutable_grad().reset();
  if (piece.ends_shard) end_shard(piece.shard);
  if (piece.ends_batch) end_batch();
  if (place.is_last()) end_step();
}

// The step before may have failed half way.
void ShardReducer::begin_step() {
  for (const auto& [name, tensor] : parameters_) tensor.mutable_grad().reset();
  of_batch_.clear();
  of_step_.reset();
  used_here_.assign(parameters_.size(), false);
}

void ShardReducer::begin_shard(std::int64_t shard) {
  if (shard > own_shards_.first) {
    put_back(buffers_, buffers_before_batch_);
  } else if (own_shards_.count > 1) {
    buffers_before_batch_ = copies_of(buffers_);
  }
  of_shard_ = at::zeros({sum_length_}, sum_options_);
}

void ShardReducer::take_gradients(double weight) {
  const at::Tensor uses = uses_in(of_shard_).add_(1);
  std::vector<at::Tensor> slots;
  std::vector<at::Tensor> gradients;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (const at::Tensor& gradient = parameters_[i].tensor.grad(); gradient.defined()) {
      slots.push_back(slot(of_shard_, i));
      gradients.push_back(as_real(gradient.to_dense()));
      used_here_[i] = true;
    } else if (parameters_[i].tensor.requires_grad()) {
      uses[static_cast<std::int64_t>(i)].sub_(1);
    }
  }
  if (!slots.empty()) at::_foreach_add_(slots, gradients, weight);
  of_shard_[-1].add_(weight);
}

void ShardReducer::end_shard(std::int64_t shard) {
  if (shard == 0 && own_shards_.count > 1) buffers_of_shard_0_ = copies_of(buffers_);
  of_batch_.push_back({shard, 1}, std::exchange(of_shard_, {}));
}

// The vitals show all of this as one collective. Ranks have different numbers of handovers, and the launcher
// takes the rank that has begun the fewest collectives for the one that the others wait for.
void ShardReducer::hand_sums_over() {
  constexpr int kGiver = 1;  // the higher rank of a pair
  cluster::count_collective();
  const cluster::Waiting waiting;
  const cluster::BackgroundWork uncounted;
  for (const Handover& handover : handovers_) {
    if (handover.from == channel_.rank()) {
      pairs_.at(handover.to).broadcast(of_batch_.pop_front(), kGiver);
    } else {
      const at::Tensor sum = at::empty({sum_length_}, sum_options_);
      pairs_.at(handover.from).broadcast(sum, kGiver);
      of_batch_.push_back(handover.shards, sum);
    }
  }
}

// Under accumulation the ranks add up after each global batch. To wait for the last, a rank would have to
// keep a sum for each of its shards.
void ShardReducer::end_batch() {
  hand_sums_over();
  if (channel_.rank() == 0)
    of_step_ = of_step_.defined() ? of_step_.add_(of_batch_.pop_front()) : of_batch_.pop_front();
  put_back(buffers_, buffers_of_shard_0_);
  if (channel_.size() > 1) broadcast_together(buffers_, 0, channel_);
}

void ShardReducer::end_step() {
  const at::Tensor mean =
      channel_.rank() == 0 ? std::exchange(of_step_, {}) : at::empty({sum_length_}, sum_options_);
  if (channel_.rank() == 0) mean.div_(mean[-1].clamp_min(std::numeric_limits<float>::min()));
  channel_.broadcast(mean);

  at::Tensor uses;  // a rank that has had all gradients need not wait for its GPU to learn of them
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const at::Tensor& parameter = parameters_[i].tensor;
    if (!parameter.requires_grad()) continue;
    if (!used_here_[i] && !uses.defined()) uses = uses_in(mean).cpu();
    if (!used_here_[i] && uses[static_cast<std::int64_t>(i)].item<double>() == 0) continue;
    const at::Tensor gradient = parameter.is_complex() ? at::view_as_complex(slot(mean, i)) : slot(mean, i);
    // variable_data() is no view to autograd, which would refuse zero_grad's detach_().
    parameter.mutable_grad() = gradient.to(parameter.scalar_type()).variable_data();
  }
}

}  // namespace muster::parallel
