#pragma once

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <muster/world.h>

// The World's part in a reproducible run.
namespace muster::startup {

/// Throws InputError unless so many `ranks` can run with that WorldOptions::reproducible.
inline void check_reproducible(int shards, int ranks) {
  constexpr int kMostShards = 65536;
  if (shards < 0 || shards > kMostShards)
    throw InputError(
        c10::str("reproducible takes 1 to ", kMostShards, " shards, or 0 for none, not ", shards));
  if (shards > 0 && ranks > shards) {
    throw InputError(c10::str("reproducible is ", shards, ", which leaves no shard for ", ranks - shards,
                              " of the ", ranks, " ranks; start at most ", shards,
                              ", or begin a run with more shards"));
  }
}

/// Undoes what makes the ranks differ from each other, and from those of a world of another size. Kernels cut
/// their sums by the number of threads, which launchers choose by the number of ranks.
inline void make_ranks_alike(const World& world) {
  if (world.reproducible_shards() == 0) return;
  at::set_num_threads(1);
  at::manual_seed(world.seed());
}

}  // namespace muster::startup
