// Where a run starts if not from nothing: pretrained weights, or the checkpoint of another run.
#include <algorithm>
#include <functional>
#include <map>

#include <muster/pretrained.h>
#include <muster/safetensors.h>

#include "cluster/vital_signs.h"
#include "formats/stored_checkpoint.h"
#include "runtime/checkpoint/entries.h"
#include "runtime/checkpoint/random_state.h"
#include "runtime/checkpoint/resume.h"
#include "runtime/checkpoint/tensor_bytes.h"
#include "runtime/trainer/job.h"
#include "runtime/world/on_rank0_for_all.h"

namespace muster {
namespace {

namespace fs = std::filesystem;
using checkpoint::entries_under;

bool belongs_to(const std::string& name, const std::string& part) {
  return name == part || name.starts_with(part + ".");
}

void drop_wrapper_names(StateDict& weights, const StateDict& own) {
  for (const char* wrapper : {"_orig_mod.", "module.", "_orig_mod."}) {  // either may be around the other
    StateDict inner = entries_under(weights, wrapper);
    if (inner.size() == weights.size() && entries_under(own, wrapper).size() < own.size())
      weights = std::move(inner);
  }
}

void add_tied_names(StateDict& weights, const torch::nn::Module& module) {
  std::map<const void*, at::Tensor> given;
  for (const auto& item : module.named_parameters()) {
    if (weights.contains(item.key())) given[item.value().unsafeGetTensorImpl()] = weights.at(item.key());
  }
  for (const auto& item : module.named_parameters()) {
    const auto found = given.find(item.value().unsafeGetTensorImpl());
    if (found != given.end()) weights.emplace(item.key(), found->second);
  }
}

/// Gives every rank the tensors that rank 0 reads, or its error.
StateDict read_on_rank0(const World& world, const std::function<StateDict()>& read) {
  StateDict tensors;
  on_rank0_for_all(world, [&] { tensors = read(); });
  if (world.size() == 1) return tensors;
  std::string bytes = checkpoint::to_bytes(tensors);
  world.communicator().broadcast(bytes);
  return world.rank() == 0 ? tensors : checkpoint::from_bytes(bytes);
}

void show_progress(std::int64_t /*bytes*/) { cluster::progress(); }

/// Its tensors as "PART.NAME".
StateDict tensors_of(const formats::StoredCheckpoint& source) {
  StateDict tensors;
  for (const std::string part : {"engine", "model", "optimizer", "random"}) {
    const std::string bytes = source.read(checkpoint::file_of(part), show_progress);
    for (const auto& [name, tensor] : checkpoint::from_bytes(bytes))
      tensors[c10::str(part, ".", name)] = tensor;
  }
  return tensors;
}

/// The state is by parameter, so it fits any groups. Their learning rates are this run's.
void take_optimizer_state(const Job& job, StateDict saved) {
  std::erase_if(saved, [](const auto& entry) { return entry.first.starts_with("param_groups."); });
  for (const auto& item : job.model.module->named_parameters()) {
    if (item.value().requires_grad()) continue;
    std::erase_if(saved, [&](const auto& entry) { return belongs_to(entry.first, "state." + item.key()); });
  }
  const auto& groups = job.trainer.optimizer().param_groups();
  for (std::size_t i = 0; i < groups.size(); ++i) {
    saved[c10::str("param_groups.", i, ".lr")] = checkpoint::number(groups[i].options().get_lr());
  }
  try {
    job.trainer.parts().at("optimizer").load(saved);
  } catch (const InputError& error) {
    throw InputError(std::string("optimizer: ") + error.what());
  }
}

// Data and batch may be others here, so only whole epochs carry over, and steps are counted in this run's.
void start_from_checkpoint(const fs::path& place, const Job& job, std::int64_t steps_in_pass) {
  World& world = job.trainer.world();
  fs::path folder;
  const StateDict saved = read_on_rank0(world, [&] {
    const auto warn = [&](const std::string& problem) { world.log().warn(problem); };
    const formats::StoredCheckpoint source = formats::find_checkpoint(place, warn, show_progress);
    folder = source.path();
    return tensors_of(source);
  });
  const bool mid_epoch = checkpoint::number_in<std::int64_t>(saved, "engine.epoch_step") > 0;
  const std::int64_t epochs =
      checkpoint::number_in<std::int64_t>(saved, "engine.epoch") - (mid_epoch ? 1 : 0);
  const RunOptions& limits = job.trainer.run_options();
  const std::int64_t step = epochs * limits.epoch_length.value_or(steps_in_pass);
  if (epochs >= limits.epochs.value_or(INT64_MAX) || step >= limits.max_steps.value_or(INT64_MAX)) {
    throw InputError(c10::str("it is at the end of epoch ", epochs,
                              ", which leaves nothing to do; train.epochs and ",
                              "train.max_steps count from the other run's start"));
  }
  load_state_dict(*job.model.module, entries_under(saved, "model."));
  take_optimizer_state(job, entries_under(saved, "optimizer."));
  checkpoint::random_state(world.device())
      .load(entries_under(saved, c10::str("random.rank", world.rank(), ".")));

  const Stateful& engine = job.trainer.parts().at("engine");
  StateDict position = engine.save();
  position["epoch"] = checkpoint::number(epochs);
  position["step"] = checkpoint::number(step);
  position["pass"] = checkpoint::number(step / steps_in_pass);
  position["pass_step"] = checkpoint::number(step % steps_in_pass);
  engine.load(position);
  world.log().info(c10::str("starting from ", folder.string(), ", with epoch ", epochs + 1));
}

void start_from_weights(const fs::path& file, bool new_head, const Job& job) {
  World& world = job.trainer.world();
  PretrainedOptions options;
  if (new_head) options.except = {job.model.head};
  const StateDict weights = read_on_rank0(world, [&] { return load_safetensors(file); });
  try {
    load_pretrained(*job.model.module, weights, options);
  } catch (const InputError& error) {
    const std::string problem = error.what();
    if (new_head || problem.find("'" + job.model.head + ".") == std::string::npos) throw;
    throw InputError(problem + "; start.new_head leaves out " + job.model.head);
  }
  world.log().info("starting from " + file.string() + (new_head ? ", with a new " + job.model.head : ""));
}

}  // namespace

void load_pretrained(torch::nn::Module& module, StateDict weights, const PretrainedOptions& options) {
  const StateDict own = state_dict(module);
  drop_wrapper_names(weights, own);
  for (const std::string& part : options.except) {
    const auto in_part = [&](const auto& entry) { return belongs_to(entry.first, part); };
    if (std::ranges::none_of(own, in_part)) throw InputError("the model has no '" + part + "' to leave out");
    std::erase_if(weights, in_part);
  }
  add_tied_names(weights, module);
  for (const auto& [name, tensor] : own) {
    const auto holds = [&wanted = name](const std::string& part) { return belongs_to(wanted, part); };
    const auto given = weights.find(name);
    const bool is_float = given != weights.end() && given->second.is_floating_point();
    // A count that is a float has been through half(), which cannot hold it.
    const bool lost_count = name.ends_with("num_batches_tracked") && (given == weights.end() || is_float);
    if (is_float && tensor.is_floating_point()) {
      given->second = given->second.to(tensor.scalar_type());
    } else if (lost_count || std::ranges::any_of(options.except, holds)) {
      weights[name] = tensor;
    }
  }
  load_state_dict(module, weights);
}

void job::attach_start(const StartRecipe& start, const Job& job, std::int64_t steps_in_pass) {
  if (!start.weights && !start.checkpoint) return;
  if (start.new_head && job.model.head.empty()) {
    start.config.fail("new_head",
                      "needs a model that names its head, as a TorchScript one does by model.head");
  }
  job.trainer.on(Event::Restoring, [&start, &job, steps_in_pass](const State& state) {
    if (state.step > 0) return;
    try {
      start.weights ? start_from_weights(*start.weights, start.new_head, job)
                    : start_from_checkpoint(*start.checkpoint, job, steps_in_pass);
    } catch (const InputError& error) {
      start.config.fail(start.weights ? "weights" : "checkpoint",
                        std::string("cannot be used: ") + error.what());
    }
  });
}

}  // namespace muster
