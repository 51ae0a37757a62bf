#include <algorithm>
#include <mutex>
#include <string>
#include <utility>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <muster/checkpoint_store.h>
#include <torch/version.h>

#include "formats/checkpoint_folder.h"
#include "runtime/checkpoint/entries.h"
#include "runtime/checkpoint/random_state.h"
#include "runtime/checkpoint/tensor_bytes.h"
#include "runtime/world/device.h"
#include "runtime/world/on_rank0_for_all.h"

namespace muster {
namespace {

using checkpoint::from_bytes;
using checkpoint::to_bytes;

std::string file_of(const std::string& part) { return part + ".safetensors"; }

// A per-rank part is one file, in which each rank's names start with this.
std::string prefix_of(int rank) { return c10::str("rank", rank, "."); }

Parts with_random_state(Parts parts, const World& world) {
  for (const auto& [name, part] : parts) {
    if (!formats::is_plain_file_name(name) || name.find('.') != std::string::npos || name == "random") {
      throw InputError("a part cannot be named '" + name +
                       "': use letters, digits, '_' and '-', and not 'random'");
    }
    if (!part.save || !part.load) throw InputError("the part '" + name + "' needs both save and load");
  }
  parts["random"] = checkpoint::random_state(world.device());
  return parts;
}

// What, beside the world size, decides the last bits of a step.
std::map<std::string, std::string> conditions_of(const World& world) {
  return {{"backend", std::string(world.communicator().backend(world.device()))},
          {"device", startup::describe(world.device())},
          {"instructions", at::get_cpu_capability()},
          {"libtorch", TORCH_VERSION},
          {"local_size", std::to_string(world.local_size())},
          {"threads", std::to_string(at::get_num_threads())}};
}

void warn_of_differences(World& world, const formats::Manifest& manifest, const Parts& parts) {
  std::string changes;
  const auto compare = [&](const std::string& name, const std::string& before, const std::string& now) {
    if (before != now)
      changes += c10::str(changes.empty() ? "" : ", ", name, " was ", before, " and is now ", now);
  };
  compare("world size", std::to_string(manifest.world_size), std::to_string(world.size()));
  for (const auto& [name, now] : conditions_of(world)) {
    if (manifest.conditions.contains(name)) compare(name, manifest.conditions.at(name), now);
  }
  if (!changes.empty()) world.log().warn(changes + ", so the run will not match an unbroken one bit for bit");

  for (const auto& [file, digest] : manifest.files) {
    if (parts.contains(file.substr(0, file.find('.')))) continue;
    world.log().warn("the checkpoint's " + file + " is not used, and later checkpoints will lack it");
  }
}

// On rank 0, the file that holds what each rank saves of `part`.
std::string gather(const World& world, const Stateful& part) {
  const std::vector<std::string> by_rank = world.communicator().all_gather(to_bytes(part.save()));
  if (world.rank() != 0) return {};
  StateDict merged;
  for (int rank = 0; rank < world.size(); ++rank) {
    for (const auto& [name, tensor] : from_bytes(by_rank[rank])) merged[prefix_of(rank) + name] = tensor;
  }
  return to_bytes(merged);
}

// So that a part that cannot be saved fails now, not in an hour.
void rehearse_saving(const World& world, const Parts& parts) {
  for (const auto& [name, part] : parts) {
    if (part.collective) part.save();
  }
  on_rank0_for_all(world, [&] {
    for (const auto& [name, part] : parts) {
      if (!part.collective) part.save();
    }
  });
}

void load_part(const World& world, const Stateful& part, std::string_view file) {
  if (file.empty()) throw InputError("it was not saved");
  const StateDict state = from_bytes(file);
  if (!part.per_rank) {
    part.load(state);
  } else if (const StateDict own = checkpoint::entries_under(state, prefix_of(world.rank())); !own.empty()) {
    part.load(own);
  }
}

}  // namespace

CheckpointStore::CheckpointStore(World& world, const std::filesystem::path& run_folder,
                                 CheckpointStoreOptions options)
    : world_(world), options_(options) {
  if (options_.keep < 1) throw InputError(c10::str("keep must be at least 1, not ", options_.keep));
  const auto warn = [&world](const std::string& problem) { world.log().warn(problem); };
  on_rank0_for_all(world_, [&] {
    folder_ = std::make_unique<formats::CheckpointFolder>(run_folder,
                                                          formats::CheckpointFolderOptions{.warn = warn});
  });
}

CheckpointStore::~CheckpointStore() = default;

std::optional<std::int64_t> CheckpointStore::restore(const Parts& parts) {
  const Parts all = with_random_state(parts, world_);
  std::optional<formats::StoredCheckpoint> snapshot;
  on_rank0_for_all(world_, [&] { snapshot = folder_->newest(); });
  const at::Tensor step = checkpoint::number<std::int64_t>(snapshot ? snapshot->manifest().step : -1);
  world_.communicator().broadcast(step);
  if (step.item<std::int64_t>() < 0) {
    rehearse_saving(world_, all);
    return std::nullopt;
  }
  newest_ = step.item<std::int64_t>();

  std::string source = snapshot ? folder_->path_of(*newest_).string() : "";
  world_.communicator().broadcast(source);
  for (const auto& [name, part] : all) {
    std::string file;
    const std::string file_name = file_of(name);
    on_rank0_for_all(world_, [&] {
      if (snapshot && snapshot->manifest().files.contains(file_name)) file = snapshot->read(file_name);
    });
    world_.communicator().broadcast(file);
    if (file.empty() && part.optional) {
      world_.log().warn("the checkpoint has no " + file_of(name) + ", so that part starts afresh");
      continue;
    }
    try {
      load_part(world_, part, file);
    } catch (const InputError& error) {
      throw InputError(c10::str("cannot resume from ", source, ": ", name, ": ", error.what()));
    }
  }
  world_.log().info("resumed from " + source);
  if (snapshot) warn_of_differences(world_, snapshot->manifest(), all);
  return newest_;
}

void CheckpointStore::save(std::int64_t step, const Parts& parts) {
  if (step < 0) throw Error(c10::str("cannot save a checkpoint of step ", step));
  if (step == newest_) return;
  const Parts all = with_random_state(parts, world_);
  std::map<std::string, formats::FileContents> files;
  std::map<std::string, StateDict> collected;
  for (const auto& [name, part] : all) {
    if (part.per_rank) {
      files[file_of(name)].head = gather(world_, part);
    } else if (part.collective) {
      collected[name] = part.save();
    }
  }
  on_rank0_for_all(world_, [&] {
    for (const auto& [name, part] : all) {
      if (part.per_rank) continue;
      files[file_of(name)].head =
          to_bytes(part.collective ? std::exchange(collected[name], {}) : part.save());
    }
    folder_->commit({.step = step, .world_size = world_.size(), .conditions = conditions_of(world_)}, files);
    folder_->prune(options_.keep);
  });
  newest_ = step;
}

}  // namespace muster
