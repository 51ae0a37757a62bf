#include "tests/runtime/one_process.h"

namespace muster {
namespace {

namespace nn = torch::nn;

TEST(DistributedOptimizer, MatchesOneProcessFromTheWeightsAndStateOfTheRoot) {
  const int root = world().size() - 1;
  const at::Tensor data = shared_noise({6, world().size(), 2, 4});
  // Each rank has weights, a learning rate and moments of its own.
  const auto begin = [&](int rank, c10::Device device) {
    torch::manual_seed(rank);
    nn::Sequential model = perceptron();
    model->to(device);
    auto optimizer = std::make_unique<torch::optim::Adam>(model->parameters(), 0.01 * (rank + 1));
    model->forward(data[0].to(device)).square().mean().backward();
    if (rank == root) optimizer->step();
    return std::pair(model, std::move(optimizer));
  };
  for (const int passes : {1, 2, 3}) {
    auto [plain, plain_optimizer] = begin(root, c10::kCPU);
    auto [model, inner] = begin(world().rank(), world().device());
    DistributedOptimizer optimizer(*inner, world(), {.backward_passes_per_step = passes});
    broadcast_parameters(*model, world(), root);
    broadcast_optimizer_state(*inner, world(), root);
    for (const at::Tensor& batches : data.slice(0, 1).split(passes)) {  // the last step may have fewer
      optimizer.zero_grad();
      for (const at::Tensor& batch : batches.unbind()) {
        (model->forward(on_device(batch[world().rank()])).square().mean() / batches.size(0)).backward();
      }
      optimizer.step();
      plain_optimizer->zero_grad();
      plain->forward(batches).square().mean().backward();
      plain_optimizer->step();
    }
    EXPECT_TRUE(same_state(*model, *plain, 1e-10)) << passes;
  }
}

TEST(DistributedOptimizer, TakesAShardedOptimizerThatHasState) {
  const at::Tensor weight = on_device(at::zeros(1000)).requires_grad_();
  FusedSGD inner({weight}, torch::optim::SGDOptions(1).momentum(0.5), {.shard_over = world().communicator()});
  DistributedOptimizer optimizer(inner, world());
  for (int step = 0; step < 2; ++step) {
    inner.param_groups()[0].options().set_lr(1 + world().rank());
    broadcast_optimizer_state(inner, world());
    optimizer.zero_grad();
    weight.sum().backward();
    optimizer.step();
  }
  EXPECT_TRUE(all_are(weight, -2.5));
}

TEST(DistributedOptimizer, ReducesGradientsThatBackwardDidNotGiveOnce) {
  const at::Tensor weight = on_device(at::zeros(3)).requires_grad_();
  torch::optim::SGD inner({weight}, 1);
  DistributedOptimizer optimizer(inner, world());
  if (world().rank() == 0) {
    (weight.sum() * 6).backward();
  } else if (world().rank() == 1) {
    weight.mutable_grad() = at::full_like(weight, 6);
  }
  optimizer.synchronize();
  weight.grad().mul_(0.5);
  optimizer.step();
  EXPECT_TRUE(all_are(weight, -3.0 * std::min(world().size(), 2) / world().size()));
}

TEST(DistributedOptimizer, RefusesWhatWouldLetRanksDriftApart) {
  const at::Tensor late = on_device(at::zeros(3));
  torch::optim::SGD inner({on_device(at::zeros(2)).requires_grad_(), late}, 1);
  EXPECT_THAT([&] { DistributedOptimizer(inner, world(), {.backward_passes_per_step = 0}); },
              throws<InputError>("at least 1"));
  DistributedOptimizer optimizer(inner, world());
  late.requires_grad_();
  EXPECT_THAT([&] { optimizer.step(); }, throws<InputError>("#1 was frozen"));
  if (world().size() == 1) return;
  EXPECT_THAT([] { broadcast_parameters({{"w", at::ones(world().rank())}}, world()); },
              throws<InputError>("rank 1 has 'w' as Float [1]"));
}

}  // namespace
}  // namespace muster
