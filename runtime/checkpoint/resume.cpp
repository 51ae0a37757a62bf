#include "runtime/checkpoint/resume.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <muster/random.h>
#include <torch/version.h>

#include "cluster/vital_signs.h"
#include "runtime/checkpoint/entries.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/checkpoint/tensor_bytes.h"
#include "runtime/world/device.h"
#include "runtime/world/on_rank0_for_all.h"

namespace muster::checkpoint {
namespace {

// Smaller tensors travel together.
constexpr std::int64_t kBytesInAParcel = 16 << 20;

void warn_of_conditions(World& world, const formats::Manifest& manifest) {
  std::string changes;
  const auto compare = [&](const std::string& name, const std::string& before, const std::string& now) {
    const bool is_placement = name == "world size" || name == "local_size" || name == "backend";
    if (is_placement && world.reproducible_shards() > 0) return;
    if (before != now)
      changes += c10::str(changes.empty() ? "" : ", ", name, " was ", before, " and is now ", now);
  };
  compare("world size", std::to_string(manifest.world_size), std::to_string(world.size()));
  for (const auto& [name, now] : conditions_of(world)) {
    if (manifest.conditions.contains(name)) compare(name, manifest.conditions.at(name), now);
  }
  if (!changes.empty()) world.log().warn(changes + ", so the run will not match an unbroken one bit for bit");
}

void warn_of_unused_files(Log& log, const formats::Manifest& manifest, const Parts& parts) {
  for (const auto& [file, digest] : manifest.files) {
    if (parts.contains(file.substr(0, file.find('.')))) continue;
    log.warn("the checkpoint's " + file + " is not used, and later checkpoints will lack it");
  }
}

SavedSettings settings_of_rank0(const Communicator& all, const SavedSettings& own) {
  StateDict texts;
  for (const auto& [name, value] : own) texts["=" + name] = text(value);
  std::string bytes = to_bytes(texts);
  all.broadcast(bytes);
  texts = from_bytes(bytes);
  SavedSettings saved;
  for (const auto& [name, value] : texts) saved[name.substr(1)] = text_in(texts, name);
  return saved;
}

// Gives the others those of rank 0's entries that start with their `prefix`. They go in parcels, so that no
// rank holds them twice.
StateDict hand_out(const Communicator& all, const StateDict& state, const std::string& prefix) {
  StateDict own = entries_under(state, prefix);
  for (auto next = state.begin(); all.size() > 1;) {
    StateDict parcel;
    for (std::size_t size = 0; next != state.end() && size < kBytesInAParcel; ++next)
      size += parcel.insert(*next).first->second.nbytes();
    std::string bytes = parcel.empty() ? "" : to_bytes(parcel);
    all.broadcast(bytes);
    if (bytes.empty()) break;
    if (all.rank() != 0) own.merge(entries_under(from_bytes(bytes), prefix));
  }
  return own;
}

// What is wrong with the state, or nothing. LibTorch has a say too, and so has a part's `state.at(name)`.
std::string problem_in(const std::function<void()>& load) try {
  load();
  return {};
} catch (const InputError& error) {
  return error.what();
} catch (const c10::OutOfMemoryError&) {
  throw;
} catch (const c10::Error& error) {
  return error.what_without_backtrace();
} catch (const std::out_of_range& error) {
  return std::string("it lacks an entry: ") + error.what();
}

void load_part(World& world, const std::optional<formats::StoredCheckpoint>& source, const std::string& name,
               const Stateful& part) {
  const Communicator& all = world.communicator();
  std::string file = source && source->manifest().files.contains(file_of(name)) ? file_of(name) : "";
  all.broadcast(file);
  if (file.empty() && !part.optional) throw InputError("it was not saved");
  if (file.empty())
    return world.log().warn("the checkpoint has no " + file_of(name) + ", so that part starts afresh");

  StateDict state;
  on_rank0_for_all(world, [&] {
    const std::string problem = problem_in(
        [&] { state = from_bytes(source->read(file, [](std::int64_t) { cluster::progress(); })); });
    if (!problem.empty()) throw InputError(problem);
  });
  // Between its steps, the ranks of a reproducible run share one stream. A new rank must join that.
  const int owner = name == "random" && world.reproducible_shards() > 0 ? 0 : world.rank();
  state = hand_out(all, state, part.per_rank ? prefix_of(owner) : "");
  const bool has_none = part.per_rank && state.empty();
  for (const std::string& problem : all.all_gather(has_none ? "" : problem_in([&] { part.load(state); }))) {
    if (!problem.empty()) throw InputError(problem);
  }
}

}  // namespace

std::map<std::string, std::string> conditions_of(const World& world) {
  return {{"backend", std::string(world.communicator().backend(world.device()))},
          {"device", startup::describe(world.device())},
          {"instructions", at::get_cpu_capability()},
          {"libtorch", TORCH_VERSION},
          {"local_size", std::to_string(world.local_size())},
          {"threads", std::to_string(at::get_num_threads())}};
}

std::optional<Resumed> resume(World& world, const std::optional<formats::StoredCheckpoint>& source,
                              const Parts& parts, const Settings& settings, const std::string& way_out) {
  const Communicator& all = world.communicator();
  std::string path = source ? source->path().string() : "";
  all.broadcast(path);
  if (path.empty()) return std::nullopt;
  const at::Tensor step = number<std::int64_t>(source ? source->manifest().step : 0);
  all.broadcast(step);
  const std::vector<Change> changes =
      changes_since(settings_of_rank0(all, source ? source->manifest().settings : SavedSettings()), settings);

  std::string subject;
  try {
    on_rank0_for_all(world, [&] { refuse_forbidden(changes); });
    // For a generator that was not saved. Its rank may have been there earlier, and used up the World's seed.
    at::manual_seed(Random{world.seed(), static_cast<std::uint64_t>(world.rank()),
                           static_cast<std::uint64_t>(step.item<std::int64_t>())}());
    for (const auto& [name, part] : parts) {
      subject = name + ": ";
      load_part(world, source, name, part);
    }
  } catch (const InputError& error) {
    throw InputError(c10::str("cannot resume from ", path, ": ", subject, error.what(), way_out));
  }

  world.log().info("resumed from " + path);
  if (source) {
    warn_of_conditions(world, source->manifest());
    warn_of_unused_files(world.log(), source->manifest(), parts);
  }
  return Resumed{step.item<std::int64_t>(), changes};
}

}  // namespace muster::checkpoint
