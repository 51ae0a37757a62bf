#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <muster/values.h>
#include <muster/world.h>

#include "runtime/checkpoint/entries.h"
#include "runtime/engine/host_copy.h"
#include "runtime/engine/reproducible.h"

namespace muster::detail {

/// Turns the means over single shards into those over all the batches of a step.
class StepMeans {
 public:
  void clear() {
    batches_.clear();
    by_shard_.clear();
  }

  /// Takes the values of the world's current batch, without waiting for the device.
  void add(const Values& values, const World& world) {
    if (values.empty()) return;
    Shard shard{.share = world.batch_share(), .global_weight = world.global_batch_weight()};
    for (const auto& [name, value] : values) {
      if (!value.tensor.defined() || value.tensor.numel() != 1) {
        throw InputError("'" + name + "' must be one number, not " + checkpoint::describe(value.tensor));
      }
      shard.means.emplace(name, value.tensor);
    }
    if (world.reproducible_shards() > 0) return by_shard_.add(std::move(shard.means), world);
    const auto same_name = [](const auto& a, const auto& b) { return a.first == b.first; };
    if (!batches_.empty() && !std::ranges::equal(shard.means, batches_.front().means, same_name)) {
      throw InputError("the batches of a step must give values of the same names");
    }
    batches_.push_back(std::move(shard));
  }

  struct Reduced {
    std::map<std::string, double> means;
    bool any_flag = false;
  };

  /// Collective, unless no rank has added anything. `flag` travels along, which saves it an exchange of its
  /// own.
  Reduced reduce(const World& world, bool flag) const {
    const Communicator& all = world.communicator();
    if (world.reproducible_shards() > 0) {
      const auto [means, any_flag] = by_shard_.reduce(all, flag);
      return {means, any_flag};
    }
    if (batches_.empty()) return {};
    double step_weight = 0;
    for (const Shard& shard : batches_) step_weight += shard.global_weight;
    std::vector<double> sums(batches_.front().means.size());
    for (const Shard& shard : batches_) {
      const double part = shard.share * (step_weight > 0 ? shard.global_weight / step_weight
                                                         : 1 / static_cast<double>(batches_.size()));
      if (part == 0) continue;  // a stand-in's values may be NaN
      auto sum = sums.begin();
      for (const auto& [name, mean] : shard.means) *sum++ += part * mean.number();
    }
    sums.push_back(flag ? 1 : 0);
    all.all_reduce(at::from_blob(sums.data(), {std::ssize(sums)}, at::kDouble));
    std::map<std::string, double> means;
    for (const auto& [name, mean] : batches_.front().means) means.emplace(name, sums[means.size()]);
    return {means, sums.back() > 0};
  }

 private:
  struct Shard {
    std::map<std::string, HostCopy> means{};
    double share;          // of the shard in its batch
    double global_weight;  // of that batch
  };

  std::vector<Shard> batches_;
  reproducible::ShardMeans by_shard_;  // in their place, in such a run
};

}  // namespace muster::detail
