#include <algorithm>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>

#include <ATen/ATen.h>
#include <muster/optimizers.h>
#include <torch/serialize/archive.h>

#include "runtime/checkpoint/entries.h"
#include "runtime/checkpoint/pieces.h"
#include "runtime/optim/rules.h"
#include "runtime/optim/shares.h"
#include "runtime/optim/tensor_lists.h"

namespace muster {
namespace {

using torch::optim::OptimizerOptions;
using torch::optim::OptimizerParamGroup;

struct FusedState : torch::optim::OptimizerCloneableParamState<FusedState> {
  at::Tensor step;  // on the device, which alone knows whether an update was skipped
  std::map<std::string, std::vector<at::Tensor>> buffers;  // this rank's pieces of each
};

struct GroupMember {
  const at::Tensor& parameter;
  std::size_t group;
};

// Each parameter once. Groups can be added at any time, so this is not kept.
std::vector<GroupMember> members_of(const std::vector<OptimizerParamGroup>& groups) {
  std::vector<GroupMember> members;
  std::unordered_map<const c10::TensorImpl*, std::size_t> homes;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (const at::Tensor& parameter : groups[group].params()) {
      if (!parameter.is_floating_point() || parameter.layout() != at::kStrided ||
          !parameter.is_non_overlapping_and_dense()) {
        throw InputError("a fused optimizer needs real parameters without gaps in memory, which " +
                         checkpoint::describe(parameter) + " is not");
      }
      const auto [home, is_new] = homes.emplace(parameter.unsafeGetTensorImpl(), group);
      if (home->second != group) {
        throw InputError(c10::str("a parameter, ", checkpoint::describe(parameter), ", is in both group ",
                                  home->second, " and group ", group));
      }
      if (is_new) members.push_back({parameter, group});
    }
  }
  return members;
}

// The kernels walk through the memory of all their tensors side by side.
at::Tensor laid_out_like(const at::Tensor& parameter, const at::Tensor& values) {
  return at::empty_like(parameter).copy_(values);
}

at::Tensor gradient_of(const at::Tensor& parameter) {
  const at::Tensor& gradient = parameter.grad();
  if (gradient.layout() == at::kStrided && fused::alike(gradient, parameter) &&
      gradient.sizes() == parameter.sizes() && gradient.strides() == parameter.strides()) {
    return gradient;
  }
  return laid_out_like(parameter, gradient.to_dense());
}

at::Tensor step_count(const at::Tensor& parameter, std::int64_t steps) {
  return at::full({}, steps, parameter.options().dtype(at::kFloat));
}

void append(std::vector<at::Tensor>& list, const std::vector<at::Tensor>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

std::string form_of(const std::string& kind, std::size_t groups, std::size_t parameters) {
  return c10::str(kind, " (groups: ", groups, ", parameters: ", parameters, ")");
}

// Sorts the parameters of one group into as few calls of a kernel as will do.
class UpdatePlan {
 public:
  UpdatePlan(const fused::Rule& rule, const OptimizerOptions& group, const FusedOptions& options)
      : names_(rule.buffer_names(group)), counts_steps_(rule.counts_steps()), options_(options) {}

  bool is_new(const FusedState& state) const {
    return !std::ranges::all_of(names_, [&](const auto& name) { return state.buffers.contains(name); });
  }

  void add(const at::Tensor& parameter, FusedState& state) {
    fused::Update& update = update_for(parameter, is_new(state));
    const std::vector<at::Tensor> pieces = fused::own_pieces(parameter, options_);
    update.owners.insert(update.owners.end(), pieces.size(), update.parameters.size());
    update.parameters.push_back(parameter);
    append(update.parameter_pieces, pieces);
    append(update.gradient_pieces,
           fused::own_pieces(update.gradients.emplace_back(gradient_of(parameter)), options_));
    if (counts_steps_) {
      if (!state.step.defined()) state.step = step_count(parameter, 0);
      update.steps.push_back(state.step);
    }
    for (const std::string& name : names_) {
      std::vector<at::Tensor>& buffer = state.buffers[name];
      while (buffer.size() < pieces.size()) buffer.push_back(at::zeros_like(pieces[buffer.size()]));
      if (!fused::alike(buffer[0], parameter) || buffer[0].strides() != pieces[0].strides() ||
          buffer[0].sizes() != pieces[0].sizes()) {
        throw Error("a parameter, " + checkpoint::describe(parameter) +
                    ", has changed its type, shape, layout or device since its optimizer's first step");
      }
      append(update.buffers[name], buffer);
    }
  }

  std::vector<fused::Update>& updates() { return updates_; }

 private:
  fused::Update& update_for(const at::Tensor& parameter, bool first) {
    const auto found = std::ranges::find_if(updates_, [&](const fused::Update& update) {
      return update.first == first && fused::alike(update.parameters[0], parameter);
    });
    return found != updates_.end() ? *found : updates_.emplace_back(fused::Update{.first = first});
  }

  std::vector<std::string> names_;
  bool counts_steps_;
  const FusedOptions& options_;
  std::vector<fused::Update> updates_;
};

}  // namespace

FusedOptimizer::FusedOptimizer(const std::vector<OptimizerParamGroup>& groups,
                               const OptimizerOptions& defaults, FusedOptions options)
    : Optimizer(std::vector<OptimizerParamGroup>(), defaults.clone()),
      rule_(&fused::Rule::of(defaults)),
      options_(std::move(options)) {
  if (options_.bucket_bytes < 1) throw InputError("bucket_bytes must be at least 1");
  rule_->check(defaults);
  for (const OptimizerParamGroup& group : groups) add_param_group(group);
  members_of(param_groups_);
}

// LibTorch 2.14 merges a group's options with the defaults, and drops those of a type that it does not know.
void FusedOptimizer::add_param_group(const OptimizerParamGroup& group) {
  if (group.has_options()) rule_->check(group.options());
  Optimizer::add_param_group(OptimizerParamGroup(group.params()));
  if (group.has_options()) param_groups_.back().set_options(group.options().clone());
}

at::Tensor FusedOptimizer::step(LossClosure closure) {
  at::Tensor loss;
  if (closure) {
    const at::AutoGradMode with_gradients(true);
    loss = closure();
  }
  step_unless({});
  return loss;
}

void FusedOptimizer::step_unless(const at::Tensor& skip) {
  if (skip.defined() && skip.numel() != 1) {
    throw Error("step_unless needs one number, not " + checkpoint::describe(skip));
  }
  const at::NoGradGuard no_grad;
  std::vector<UpdatePlan> plans;
  plans.reserve(param_groups_.size());
  for (const OptimizerParamGroup& group : param_groups_)
    plans.emplace_back(*rule_, group.options(), options_);

  bool may_skip = skip.defined();
  for (const auto& [parameter, group] : members_of(param_groups_)) {
    if (!parameter.grad().defined() || parameter.numel() == 0) continue;
    auto& entry = state_[parameter.unsafeGetTensorImpl()];
    if (!entry) entry = std::make_unique<FusedState>();
    auto& state = static_cast<FusedState&>(*entry);
    if (may_skip && plans[group].is_new(state)) {  // a skipped step must not pass for the first
      if (skip.item<bool>()) return;
      may_skip = false;
    }
    plans[group].add(parameter, state);
  }

  for (std::size_t group = 0; group < plans.size(); ++group) {
    for (fused::Update& update : plans[group].updates()) {
      std::optional<at::Tensor> flag;
      if (may_skip) flag = (skip.reshape({}) != 0).to(update.parameters[0].device(), at::kFloat);
      rule_->apply(update, param_groups_[group].options(), flag);
      fused::exchange_slices(update.parameters, options_);
      // The kernels do not tell autograd, which must refuse a backward pass that needs the old weights.
      for (const at::Tensor& parameter : update.parameters) parameter.unsafeGetTensorImpl()->bump_version();
    }
  }
}

std::string FusedOptimizer::kind() const { return rule_->kind(); }

// Under PyTorch's names, and in the parameter's shape. Collective, if the parameter is cut.
StateDict FusedOptimizer::whole_state(const at::Tensor& parameter) const {
  const auto found = state_.find(parameter.unsafeGetTensorImpl());
  if (found == state_.end()) return {};
  const auto& state = static_cast<const FusedState&>(*found->second);
  StateDict fields;
  if (state.step.defined()) fields["step"] = state.step.to(at::kLong);
  for (const auto& [name, pieces] : state.buffers) {
    if (!fused::is_cut(parameter, options_)) {
      fields[name] = pieces[0];
      continue;
    }
    const at::Tensor whole = at::empty_like(parameter);
    at::_foreach_copy_(fused::own_pieces(whole, options_), pieces);
    fused::exchange_slices({whole}, options_);
    fields[name] = whole.cpu();  // the device may have no room for them all
  }
  return fields;
}

// What this rank has of whole_state(), as entries of a share. It neither communicates nor copies.
StateDict FusedOptimizer::shared_state(const at::Tensor& parameter, const std::string& prefix) const {
  const bool leads = options_.shard_over->rank() == 0;
  const auto& state = static_cast<const FusedState&>(*state_.at(parameter.unsafeGetTensorImpl()));
  StateDict share;
  if (leads && state.step.defined()) share[prefix + "step"] = state.step.to(at::kLong);
  const std::vector<at::Tensor> places = fused::own_pieces(parameter, options_);
  for (const auto& [name, pieces] : state.buffers) {
    if (!fused::is_cut(parameter, options_)) {
      if (leads) share[prefix + name] = pieces[0];
      continue;
    }
    if (leads) checkpoint::add_layout(share, prefix + name, parameter);
    for (std::size_t i = 0; i < (leads ? pieces.size() : 1); ++i) {  // all ranks have the second
      const std::int64_t offset = places[i].storage_offset() - parameter.storage_offset();
      checkpoint::add_piece(share, prefix + name, offset, pieces[i]);
    }
  }
  return share;
}

// Takes the entries that start with `prefix` out of `left`, and keeps this rank's share of them.
void FusedOptimizer::take_state(const at::Tensor& parameter, const OptimizerOptions& options,
                                const std::string& prefix, StateDict& left) {
  auto state = std::make_unique<FusedState>();
  if (rule_->counts_steps()) {
    state->step = step_count(parameter, checkpoint::count_in(left, prefix + "step"));
    left.erase(prefix + "step");
  }
  for (const std::string& name : rule_->buffer_names(options)) {
    const at::Tensor whole = laid_out_like(parameter, checkpoint::tensor_in(left, prefix + name, parameter));
    for (const at::Tensor& piece : fused::own_pieces(whole, options_)) {
      state->buffers[name].push_back(piece.is_same(whole) ? piece : piece.clone());
    }
    left.erase(prefix + name);
  }
  state_[parameter.unsafeGetTensorImpl()] = std::move(state);
}

void FusedOptimizer::save(torch::serialize::OutputArchive& archive) const {
  const std::vector<GroupMember> members = members_of(param_groups_);
  if (options_.shard_over) {
    std::string with_state;
    for (const GroupMember& member : members) {
      with_state += state_.count(member.parameter.unsafeGetTensorImpl()) > 0 ? '1' : '0';
    }
    for (const std::string& other : options_.shard_over->all_gather(with_state)) {
      if (other == with_state) continue;
      throw InputError(
          "some ranks lack their share of the optimizer's state; load a sharded optimizer on every rank");
    }
  }
  archive.write("form", c10::IValue(form_of(kind(), param_groups_.size(), members.size())));
  for (std::size_t group = 0; group < param_groups_.size(); ++group) {
    torch::serialize::OutputArchive options(archive.compilation_unit());
    param_groups_[group].options().serialize(options);
    archive.write(c10::str("param_groups/", group), options);
  }
  torch::serialize::OutputArchive state(archive.compilation_unit());
  for (std::size_t i = 0; i < members.size(); ++i) {
    for (const auto& [name, tensor] : whole_state(members[i].parameter)) {
      state.write(c10::str(i, "/", name), tensor, /*is_buffer=*/true);
    }
  }
  archive.write("state", state);
}

void FusedOptimizer::load(torch::serialize::InputArchive& archive) {
  const std::vector<GroupMember> members = members_of(param_groups_);
  const std::string own = form_of(kind(), param_groups_.size(), members.size());
  c10::IValue saved;
  if (!archive.try_read("form", saved) || !saved.isString()) saved = "no fused optimizer";
  if (saved.toStringRef() != own)
    throw InputError("the archive holds " + saved.toStringRef() + ", not " + own);
  for (std::size_t group = 0; group < param_groups_.size(); ++group) {
    torch::serialize::InputArchive options;
    archive.read(c10::str("param_groups/", group), options);
    param_groups_[group].options().serialize(options);
  }
  torch::serialize::InputArchive state;
  archive.read("state", state);
  StateDict left;
  for (const std::string& key : state.keys()) state.read(key, left[key], /*is_buffer=*/true);
  state_.clear();
  for (std::size_t i = 0; i < members.size(); ++i) {
    const std::string prefix = c10::str(i, "/");
    if (checkpoint::entries_under(left, prefix).empty()) continue;  // it has had no gradient yet
    take_state(members[i].parameter, param_groups_[members[i].group].options(), prefix, left);
  }
}

}  // namespace muster
