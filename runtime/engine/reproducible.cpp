#include "runtime/engine/reproducible.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <string_view>
#include <vector>

#include <ATen/Context.h>
#include <muster/random.h>

#include "runtime/checkpoint/random_state.h"
#include "runtime/data/loop_weights.h"
#include "runtime/data/order.h"

namespace muster::detail::reproducible {
namespace {

// The first part of a Random's key. The loader has taken 1 and 2.
enum EngineStream : std::uint64_t { BeforeStepStream = 3, BatchStream = 4, AfterStepStream = 5 };

void seed_generators(const World& world, Random stream) {
  for (const c10::Device place : {c10::Device(c10::kCPU), world.device()}) {
    at::Generator generator = at::globalContext().defaultGenerator(place);
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(stream());
  }
}

// One value of one batch. It travels as these bytes, followed by its name.
struct Reading {
  double value = 0;
  double weight = 0;
  std::size_t name_size = 0;
};

void append_reading(std::string& bytes, const std::string& name, Reading reading) {
  reading.name_size = name.size();
  bytes.append(reinterpret_cast<const char*>(&reading), sizeof reading).append(name);
}

void take_readings(std::string_view bytes, std::map<std::string, std::vector<Reading>>& by_name) {
  while (!bytes.empty()) {
    Reading reading;
    std::memcpy(&reading, bytes.data(), sizeof reading);
    by_name[std::string(bytes.substr(sizeof reading, reading.name_size))].push_back(reading);
    bytes.remove_prefix(sizeof reading + reading.name_size);
  }
}

// A batch of weight zero counts for nothing, and its value may be NaN; unless all weigh zero.
double mean_of(const std::vector<Reading>& readings) {
  const bool weighted = std::ranges::any_of(readings, [](const Reading& any) { return any.weight > 0; });
  Reading sum;
  for (const Reading& reading : readings) {
    const double weight = weighted ? reading.weight : 1;
    if (weight > 0) sum = {sum.value + weight * reading.value, sum.weight + weight};
  }
  return sum.value / sum.weight;
}

}  // namespace

void seed_before_step(const World& world, std::int64_t step) {
  if (world.reproducible_shards() == 0) return;
  seed_generators(world, {BeforeStepStream, world.seed(), static_cast<std::uint64_t>(step)});
}

void seed_after_step(const World& world, std::int64_t step) {
  if (world.reproducible_shards() == 0) return;
  seed_generators(world, {AfterStepStream, world.seed(), static_cast<std::uint64_t>(step)});
}

void seed_batch(const World& world, const Feed& feed, std::int64_t step, const BatchPlace& place) {
  if (world.reproducible_shards() == 0) return;
  // With other data, the world may still know the piece of a loop around this one.
  const data::Piece* piece = feed.seeks() ? data::LoopWeights::piece_if_known(world) : nullptr;
  if (!piece || (place.index == 0 && !piece->starts_batch) || (place.is_last() && !piece->ends_batch)) {
    throw InputError(
        "in a reproducible run the data of a trainer, evaluator or engine must be a DataLoader, since that "
        "cuts the shards");
  }
  const auto key = [](std::int64_t number) { return static_cast<std::uint64_t>(number); };
  seed_generators(world, {BatchStream, world.seed(), key(step), key(piece->batch), key(piece->shard),
                          key(piece->micro_batch)});
}

Handler without_trace(const World& world, Handler handler) {
  if (world.reproducible_shards() == 0) return handler;
  const auto call = [device = world.device(), handler](const State& state) {
    checkpoint::without_drawing(device, [&] { handler(state); });
  };
  return {call, handler.origin()};
}

void ShardMeans::add(std::map<std::string, HostCopy> values, const World& world) {
  const data::Piece& piece = *data::LoopWeights::piece_if_known(world);
  if (piece.own.count == 0) return;
  batches_.emplace(piece.shard, OfBatch{std::move(values), data::LoopWeights::own_if_known(world)});
}

// The lower ranks have the lower shards.
std::pair<std::map<std::string, double>, bool> ShardMeans::reduce(const Communicator& all, bool flag) const {
  std::string own(1, flag ? '1' : '0');
  for (const auto& [shard, batch] : batches_) {
    for (const auto& [name, value] : batch.values) append_reading(own, name, {value.number(), batch.weight});
  }
  std::map<std::string, std::vector<Reading>> by_name;
  for (const std::string& bytes : all.all_gather(own)) {
    flag = flag || bytes.front() == '1';
    take_readings(std::string_view(bytes).substr(1), by_name);
  }
  std::map<std::string, double> means;
  for (const auto& [name, readings] : by_name) {
    if (readings.size() != by_name.begin()->second.size())
      throw InputError("the batches of a step must give values of the same names");
    means.emplace(name, mean_of(readings));
  }
  return {means, flag};
}

}  // namespace muster::detail::reproducible
