#include "runtime/parallel/reducer.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "collectives/rank0_scope.h"
#include "runtime/link/loop_signs.h"
#include "runtime/torch_internals.h"

namespace muster::parallel {
namespace {

// One backward pass may run through several models, as in a GAN.
struct LiveReducers {
  std::mutex mutex;
  std::vector<Reducer*> in_order;  // of their making, which is the same on all ranks
};

LiveReducers& live_reducers() {
  static LiveReducers live;
  return live;
}

}  // namespace

std::string ReducerOptions::checked() const {
  constexpr const char* kCompressions[] = {"no", "float16", "bfloat16"};
  if (bucket_bytes < 1) throw InputError("bucket_bytes must be at least 1");
  if (passes_per_reduction < 1) throw InputError("backward_passes_per_step must be at least 1");
  return c10::str("buckets of ", bucket_bytes, " bytes, ", kCompressions[static_cast<int>(compression)],
                  " compression");
}

Reducer::Reducer(std::vector<NamedTensor> parameters, const World& world, Communicator channel,
                 ReducerOptions options)
    : parameters_(std::move(parameters)),
      world_(world),
      channel_(std::move(channel)),
      options_(std::move(options)),
      places_(parameters_.size()),
      seen_(parameters_.size()) {
  for (const auto& [name, tensor] : parameters_) {
    if (torch_internals::has_gradient_hook(tensor)) {
      throw InputError("'" + name + "' already belongs to a DistributedDataParallel or DistributedOptimizer");
    }
  }
  if (channel_.size() > 1) make_buckets();
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    torch_internals::set_gradient_hook(parameters_[i].tensor, [this, i] { on_gradient(i); });
  }
  if (options_.passes_per_reduction > 1) watch_arriving_gradients();
  const std::scoped_lock lock(live_reducers().mutex);
  if (!parameters_.empty()) live_reducers().in_order.push_back(this);
}

Reducer::~Reducer() {
  const std::scoped_lock lock(live_reducers().mutex);
  std::erase(live_reducers().in_order, this);
  for (const auto& [name, tensor] : parameters_) torch_internals::set_gradient_hook(tensor, nullptr);
}

void Reducer::make_buckets() {
  for (const std::vector<std::size_t>& numbers : plan_buckets(parameters_, options_.bucket_bytes)) {
    std::vector<NamedTensor> members;
    for (const std::size_t number : numbers) {
      places_[number] = {.bucket = buckets_.size(), .slot = members.size()};
      members.push_back(parameters_[number]);
    }
    buckets_.emplace_back(std::move(members), channel_, options_.compression);
  }
}

std::shared_ptr<void> Reducer::defer() {
  if (arrival_hooks_.empty()) watch_arriving_gradients();
  return deferrals_;
}

// Only accumulation needs to see a gradient before it is added to `.grad`.
void Reducer::watch_arriving_gradients() {
  for (const auto& [name, tensor] : parameters_) {
    arrival_hooks_.push_back(
        torch_internals::on_arriving_gradient(tensor, [this](const at::Tensor& gradient) {
          begin_pass();
          return accumulation_ ? accumulation_->weigh(gradient) : gradient;
        }));
  }
}

bool Reducer::is_accumulating() {
  forget_zeroed();
  return accumulation_.has_value();
}

void Reducer::forget_zeroed() {
  if (accumulation_ && !accumulation_->forget_zeroed()) accumulation_.reset();
}

void Reducer::reduce() {
  collectives::Rank0Scope::refuse("reducing gradients");
  if (pass_ != Pass::None) throw Error("cannot reduce gradients in a backward(), or after one that failed");
  forget_zeroed();
  const at::NoGradGuard no_grad;
  if (overlap() == Overlap::ByVote) vote_on_overlap(false);
  begin_reduction();
  start_the_rest();
  end_reduction();
  link::note_backward(/*reduced=*/true);
}

void Reducer::agree_on_overlap() {
  if (may_overlap_ || overlap() != Overlap::ByVote || deferrals_.use_count() > 1) return;
  vote_on_overlap(std::ranges::all_of(parameters_, [](const NamedTensor& parameter) {
    return !parameter.tensor.requires_grad() || torch_internals::is_in_running_backward(parameter.tensor);
  }));
  torch_internals::at_end_of_backward([this] { end_vote(); });
}

Reducer::Overlap Reducer::overlap() const {
  if (channel_.backend(world_.device()) != "nccl") return Overlap::Always;
  const std::scoped_lock lock(live_reducers().mutex);
  if (live_reducers().in_order.size() > 1) return Overlap::Never;
  return options_.shares_backward ? Overlap::ByVote : Overlap::Always;
}

void Reducer::vote_on_overlap(bool yes) {
  may_overlap_ = channel_.all_reduce_async(at::scalar_tensor(yes ? 1 : 0, at::kInt), ReduceOp::Min);
}

void Reducer::end_vote() {
  if (may_overlap_) std::exchange(may_overlap_, std::nullopt).value().wait();
}

void Reducer::begin_pass() {
  if (pass_ != Pass::None) return;
  forget_zeroed();
  const int number = accumulation_ ? accumulation_->passes() + 1 : 1;
  const bool deferred = deferrals_.use_count() > 1 || number < options_.passes_per_reduction;
  if (!deferred) collectives::Rank0Scope::refuse_on_any_thread("backward() through a distributed model");

  if (deferred || accumulation_) {
    const double global_weight = world_.global_batch_weight();
    if (!accumulation_) accumulation_.emplace(parameters_);
    accumulation_->begin_pass(world_.batch_share() * global_weight, global_weight);
  }
  if (!deferred) {
    agree_on_overlap();
    begin_reduction();
  }
  pass_ = deferred ? Pass::Deferred : Pass::Reducing;
  backward_ = torch_internals::running_backward();
  torch_internals::at_end_of_backward([backward = backward_.load()] { end_passes(backward); });
}

void Reducer::on_gradient(std::size_t parameter) {
  begin_pass();
  if (seen_[parameter]) {
    throw Error("'" + parameters_[parameter].name +
                "' got a second gradient in one pass: an earlier backward() failed half way, or one runs "
                "inside another");
  }
  if (pass_ == Pass::Reducing) {
    fill(parameter);
    if (may_start_bucket()) start_full_buckets();
  } else {
    seen_[parameter] = true;
    accumulation_.value().witness(parameter);
  }
}

// Ranks may reach the models in different orders, so none waits for one before it has started all.
void Reducer::end_passes(int backward) {
  std::vector<Reducer*> ending;
  {
    const std::scoped_lock lock(live_reducers().mutex);
    std::ranges::copy_if(live_reducers().in_order, std::back_inserter(ending),
                         [&](const Reducer* any) { return any->backward_ == backward; });
  }
  const bool reduces =
      std::ranges::any_of(ending, [](const Reducer* any) { return any->pass_ == Pass::Reducing; });
  for (Reducer* reducer : ending) {
    if (reducer->pass_ == Pass::Reducing) reducer->start_the_rest();
  }
  for (Reducer* reducer : ending) {
    if (reducer->pass_ == Pass::Reducing) reducer->end_reduction();
    reducer->seen_.assign(reducer->seen_.size(), false);
    reducer->pass_ = Pass::None;
    reducer->backward_ = -1;
  }
  if (!ending.empty()) link::note_backward(reduces);
}

void Reducer::begin_reduction() {
  weight_ = accumulation_ ? accumulation_->weight() : world_.batch_share();
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (!parameters_[i].tensor.requires_grad()) fill(i);  // frozen for now: no bucket need wait for it
  }
}

void Reducer::fill(std::size_t parameter) {
  seen_[parameter] = true;
  if (!buckets_.empty()) return buckets_[places_[parameter].bucket].fill(places_[parameter].slot, weight_);
  const at::Tensor& gradient = parameters_[parameter].tensor.grad();
  if (weight_ != 1 && gradient.defined()) gradient.mul_(weight_);
}

bool Reducer::may_start_bucket() const {
  if (started_ == buckets_.size() || !buckets_[started_].is_full()) return false;
  return may_overlap_ ? may_overlap_->wait().item<int>() == 1 : overlap() == Overlap::Always;
}

void Reducer::start_full_buckets() {
  while (started_ < buckets_.size() && buckets_[started_].is_full()) buckets_[started_++].start();
}

void Reducer::start_the_rest() {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (!seen_[i]) fill(i);
  }
  end_vote();
  start_full_buckets();
}

void Reducer::end_reduction() {
  for (Bucket& bucket : buckets_) bucket.finish();
  started_ = 0;
  seen_.assign(seen_.size(), false);
  if (accumulation_) std::exchange(accumulation_, std::nullopt)->close();
  options_.on_reduced();
}

}  // namespace muster::parallel
