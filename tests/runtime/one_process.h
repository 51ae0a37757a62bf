#pragma once

#include "tests/ranks.h"

namespace muster {

/// Trains `distributed` on its shards of `data`, and `plain`, a model that Muster never sees, on the whole of
/// the same batches. After each backward pass, expects the same gradients and buffers.
template <typename Model>
void expect_same_as_one_process(DistributedDataParallel<Model>& distributed, Model& plain,
                                const at::Tensor& data, const at::Tensor& targets, std::int64_t global_batch,
                                double tolerance) {
  load_state_dict(plain, state_dict(distributed.module()));
  torch::optim::SGD optimizer(distributed.parameters(), 0.01);
  torch::optim::SGD plain_optimizer(plain.parameters(), 0.01);
  DataLoader loader(Dataset(data, targets), world(), {.global_batch = global_batch, .shuffle = false});
  std::int64_t first = 0;
  for (const Batch& batch : loader) {
    SCOPED_TRACE(c10::str("the batch of ", global_batch, " from sample ", first));
    const auto whole = [&](const at::Tensor& all) { return all.slice(0, first, first + global_batch); };
    optimizer.zero_grad();
    plain_optimizer.zero_grad();
    torch::cross_entropy_loss(distributed(batch.data), batch.target).backward();
    torch::cross_entropy_loss(plain.forward(whole(data)), whole(targets)).backward();

    const auto parameters = distributed.module().named_parameters();
    for (const auto& expected : plain.named_parameters()) {
      const at::Tensor& gradient = parameters[expected.key()].grad();
      EXPECT_TRUE(close(gradient, expected.value().grad(), tolerance)) << expected.key();
      EXPECT_TRUE(same_on_all_ranks(gradient)) << expected.key();
    }
    const StateDict state = state_dict(distributed.module());
    for (const auto& [name, expected] : state_dict(plain))
      EXPECT_TRUE(close(state.at(name), expected, tolerance)) << name;
    optimizer.step();
    plain_optimizer.step();
    first += global_batch;
  }
  EXPECT_GE(first, data.size(0));
}

/// Values that are the same on all ranks.
inline at::Tensor shared_noise(at::IntArrayRef shape, at::ScalarType type = at::kDouble) {
  return at::randn(shape, at::detail::createCPUGenerator(3), type);
}

inline at::Tensor labels(std::int64_t count, std::int64_t classes) { return at::arange(count) * 7 % classes; }

}  // namespace muster
