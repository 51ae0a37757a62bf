#include "tests/runtime/one_process.h"

namespace muster {
namespace {

namespace nn = torch::nn;

// The loss of this rank's shard of some samples. An empty shard has a NaN stand in.
at::Tensor shard_loss(DistributedDataParallel<nn::SequentialImpl>& model, const at::Tensor& shard) {
  world().set_batch_weight(static_cast<double>(shard.size(0)));
  return model(on_device(shard.size(0) > 0 ? shard : at::full({1, 4}, NAN, at::kDouble))).square().mean();
}

TEST(Accumulation, WeighsMicroBatchesOfAnySizesAndKeepsEarlierGradients) {
  DistributedDataParallel model(perceptron(), world(), {.bucket_bytes = 300});
  nn::Sequential plain = copy_of(model, perceptron());
  Random random{5};
  for (int step = 0; step < 60; ++step) {
    if (const std::uint64_t how = random() % 3; how > 0) {
      model.module().zero_grad(/*set_to_none=*/how == 1);
      plain->zero_grad();
    }
    const int passes = 1 + static_cast<int>(random() % 4);
    const bool by_hand = random() % 4 == 0;
    std::vector<at::Tensor> all;
    for (int pass = 0; pass < passes; ++pass) {
      const int holder = static_cast<int>(random() % world().size());  // so that no batch is empty on all
      const std::size_t first = all.size();
      for (int rank = 0; rank < world().size(); ++rank) {
        const auto samples = static_cast<std::int64_t>(random() % 3) + (rank == holder ? 1 : 0);
        all.push_back(at::randn({samples, 4}, at::detail::createCPUGenerator(random()), at::kDouble));
      }
      const NoSync guard = model.no_sync(by_hand || pass < passes - 1);
      (shard_loss(model, all[first + world().rank()]) / passes).backward();
    }
    if (by_hand) model.reduce_gradients();
    plain->forward(at::cat(all)).square().mean().backward();
    ASSERT_TRUE(same_gradients(model.module(), *plain, 1e-12)) << "step " << step;
  }
}

TEST(Accumulation, DoesNotCommunicateAndIsAbandonedByZeroGrad) {
  for (const bool set_to_none : {true, false}) {
    DistributedDataParallel model(Picker(), world());
    for (int pass = 0; pass < world().rank() + 1; ++pass) {
      const NoSync guard = model.no_sync();
      (model("a") * world().rank()).backward();
    }
    EXPECT_TRUE(all_are(model.module().a.grad(), world().rank() * (world().rank() + 1)));
    model.module().zero_grad(set_to_none);
    world().set_batch_weight(5);
    (model("a") * 3).backward();
    world().set_batch_weight(1);
    EXPECT_TRUE(all_are(model.module().a.grad(), 3));
  }
}

TEST(Accumulation, ReducesAParameterThatOnlyAnEarlierPassUsed) {
  DistributedDataParallel model(Picker(), world());
  {
    const NoSync guard = model.no_sync();
    model(world().rank() == 0 ? "ab" : "a").backward();
  }
  model("a").backward();
  EXPECT_TRUE(all_are(model.module().a.grad(), 2));
  EXPECT_TRUE(all_are(model.module().b.grad(), 1.0 / world().size()));
  EXPECT_FALSE(model.module().c.grad().defined());
}

TEST(Accumulation, GoesOnForTheParametersThatWereNotZeroed) {
  for (const auto& [zeroed, kept] : {std::pair("a", "c"), std::pair("c", "a")}) {
    DistributedDataParallel model(Picker(), world());
    const auto parameters = model.module().named_parameters();
    world().set_batch_weight(3);
    {
      const NoSync guard = model.no_sync();
      (model("ac") * 1 / 2).backward();
    }
    parameters[zeroed].mutable_grad().reset();
    world().set_batch_weight(1);
    (model("ac") * 5 / 2).backward();
    EXPECT_TRUE(all_are(parameters[kept].grad(), (3 * 1 + 5) / 4.0));
  }
}

TEST(Accumulation, LeavesWhatAutogradGradReturnsAlone) {
  DistributedDataParallel model(Picker(), world());
  const NoSync guard = model.no_sync();
  model("a").backward();
  world().set_batch_weight(7);
  EXPECT_TRUE(all_are(torch::autograd::grad({model("a")}, {model.module().a})[0], 1));
}

// Rank r has this many batches, of growing sizes.
std::vector<torch::data::Example<>> batches_of(int rank, const std::vector<int>& counts) {
  std::vector<torch::data::Example<>> batches;
  for (int i = 0; i < counts[rank % counts.size()]; ++i) {
    const auto generator = at::detail::createCPUGenerator(100 * rank + i);
    batches.emplace_back(at::randn({2 + i + rank, 4}, generator, at::kDouble), labels(2 + i + rank, 3));
  }
  return batches;
}

TEST(Join, RanksWithFiveThreeAndNoBatchesEndWithTheWeightsOfOneProcess) {
  const auto make = [] {
    nn::Sequential model(nn::Linear(4, 5), nn::Tanh(), nn::BatchNorm1d(5), nn::Linear(5, 3));
    return in_double(model);
  };
  for (const std::vector<int>& counts : {std::vector{5, 3, 0}, {0, 3, 5}, {0}}) {
    DistributedDataParallel model(make(), world(), {.sync_batch_norm = true});
    nn::Sequential plain = copy_of(model, make());
    const auto sgd = torch::optim::SGDOptions(0.1).momentum(0.9);
    torch::optim::SGD optimizer(model.parameters(), sgd);
    const auto own = batches_of(world().rank(), counts);
    for (const Batch& batch : join(own, world())) {
      optimizer.zero_grad();
      torch::cross_entropy_loss(model(batch.data), batch.target).backward();
      optimizer.step();
    }

    torch::optim::SGD plain_optimizer(plain->parameters(), sgd);
    for (std::size_t step = 0; step < 5; ++step) {
      std::vector<at::Tensor> data;
      std::vector<at::Tensor> targets;
      for (int rank = 0; rank < world().size(); ++rank) {
        const auto batches = batches_of(rank, counts);
        if (step >= batches.size()) continue;
        data.push_back(batches[step].data);
        targets.push_back(batches[step].target);
      }
      if (data.empty()) break;
      plain_optimizer.zero_grad();
      torch::cross_entropy_loss(plain->forward(at::cat(data)), at::cat(targets)).backward();
      plain_optimizer.step();
    }
    EXPECT_TRUE(same_state(model.module(), *plain, 1e-10));
  }
}

TEST(Join, FeedsATrainerWhoseLastStepIsCutShort) {
  DistributedDataParallel model(Picker(), world());
  const at::Tensor before = model.module().a.detach().clone();
  torch::optim::SGD optimizer(model.parameters(), 1);
  auto trainer =
      make_trainer(world(), model, optimizer, [&](const Batch&) { return model("a"); }, {.accumulation = 2});
  const auto own = batches_of(world().rank(), {5, 3, 0});
  EXPECT_EQ(trainer.run(join(own, world()), {.epochs = 1}).step, 3);
  EXPECT_TRUE(close(model.module().a, before - 3, 1e-6));
}

TEST(Join, LeavesNoWrongShareBehind) {
  const auto own = batches_of(world().rank(), {2, 0});
  DataLoader outer({at::ones(4), at::Tensor()}, world(), {.global_batch = 4});
  for (const Batch& batch : outer) {
    join(own, world()).begin();
    EXPECT_EQ(world().batch_share(), batch.weight / 4);
  }
  join(own, world()).begin();
  if (world().size() > 1) {
    EXPECT_THAT([] { world().batch_share(); }, throws<Error>("set_batch_weight"));
  }
}

TEST(Join, LocalStatisticsComeFromARankThatHadABatch) {
  DistributedDataParallel model(in_double(nn::BatchNorm1d(nn::BatchNormOptions(4).momentum(1))), world());
  const auto of = [](int rank) { return batches_of(rank, {rank == world().size() - 1 ? 2 : 1}); };
  const auto own = of(world().rank());
  for (const Batch& batch : join(own, world())) model(batch.data).sum().backward();
  EXPECT_TRUE(close(model.module().running_mean, of(world().size() - 1).back().data.mean(0), 1e-12));
}

}  // namespace
}  // namespace muster
