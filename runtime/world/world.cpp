#include <cmath>
#include <string>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <muster/random.h>
#include <muster/world.h>

#include "cluster/rank_environment.h"
#include "collectives/connector.h"
#include "runtime/torch_internals.h"

namespace muster {
namespace {

cluster::RankEnvironment checked_environment() {
  torch_internals::check_version();
  return cluster::read_rank_environment(cluster::process_variables());
}

std::string counted(int count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

}  // namespace

World::World(const WorldOptions& options) : World(options, checked_environment()) {}

World::World(const WorldOptions& options, const cluster::RankEnvironment& environment)
    : local_rank_(environment.local_rank),
      local_size_(environment.local_size),
      restart_count_(environment.restart_count),
      seed_(options.seed),
      log_(environment.rank == 0, options.log_file, environment.terminal_columns),
      communicator_(
          collectives::connect(environment, {.backend = options.backend,
                                             .timeout = options.timeout,
                                             .notice = [this](const auto& text) { log_.warn(text); }})),
      batch_share_(1.0 / size()) {
  at::manual_seed(rank() == 0 ? seed_ : Random{seed_, static_cast<std::uint64_t>(rank())}());

  std::string line = counted(size(), "rank") + " on " + device_.str();
  if (size() > 1) line += " over " + std::string(communicator_.backend());
  line += ", " + counted(at::get_num_threads(), "thread") + " a rank, seed " + std::to_string(seed_);
  if (restart_count_ > 0) line += ", restart " + std::to_string(restart_count_);
  log_.info(line);
}

double World::batch_share() const {
  if (batch_share_) return *batch_share_;
  throw Error(
      "this rank's share of the batch is not known: train on a DataLoader's batch inside the loop over it, "
      "or call world.set_batch_weight(batch.weight) first");
}

void World::set_batch_weight(double weight) {
  if (!std::isfinite(weight) || weight < 0) {
    throw Error("the weight of a batch must be finite and at least 0, not " + std::to_string(weight));
  }
  const at::Tensor sum = at::scalar_tensor(weight, at::kDouble);
  communicator_.all_reduce(sum);
  const auto total = sum.item<double>();
  batch_share_ = total > 0 ? weight / total : 1.0 / size();
}

}  // namespace muster
