#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include <muster/detail/feed.h>
#include <muster/events.h>
#include <muster/world.h>

#include "runtime/engine/host_copy.h"

// An engine's part in a reproducible run. In any other run, the functions change nothing.
namespace muster::detail::reproducible {

/// Gives LibTorch's generators the stream of the handlers before or after a step's batches: one for all
/// ranks.
void seed_before_step(const World& world, std::int64_t step);
void seed_after_step(const World& world, std::int64_t step);

/// Gives them the stream of the world's current batch. Throws InputError unless `feed` is a DataLoader,
/// and the step takes whole global batches.
void seed_batch(const World& world, const Feed& feed, std::int64_t step, const BatchPlace& place);

/// For a handler that runs on rank 0 alone: what it draws must not move that rank's stream away from the
/// others'.
Handler without_trace(const World& world, Handler handler);

/// The values of a step's batches, which are averaged in the order of their shards.
class ShardMeans {
 public:
  void clear() { batches_.clear(); }

  /// Takes the values of the world's current batch.
  void add(std::map<std::string, HostCopy> values, const World& world);

  /// The means over all ranks, and whether any has raised its `flag`. Collective.
  std::pair<std::map<std::string, double>, bool> reduce(const Communicator& all, bool flag) const;

 private:
  struct OfBatch {
    std::map<std::string, HostCopy> values;
    double weight;
  };

  std::multimap<std::int64_t, OfBatch> batches_;  // by shard, and then in the order of their coming
};

}  // namespace muster::detail::reproducible
