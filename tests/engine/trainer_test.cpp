#include "tests/engine/logged.h"
#include "tests/runtime/one_process.h"

namespace muster {
namespace {

TEST(Trainer, GivesTheLossesAndWeightsOfAPlainLoop) {
  DistributedDataParallel model(torch::nn::Linear(4, 3), world());
  torch::nn::Linear plain(4, 3);
  load_state_dict(*plain, state_dict(model.module()));
  torch::optim::SGD optimizer(model.parameters(), 0.1);
  torch::optim::SGD plain_optimizer(plain->parameters(), 0.1);
  const at::Tensor data = shared_noise({11, 4}, at::kFloat);
  const at::Tensor targets = labels(11, 3);
  DataLoader loader(Dataset(data, targets), world(), {.global_batch = 5, .shuffle = false});

  auto trainer = make_trainer(world(), model, optimizer, [&](const Batch& batch) {
    EXPECT_TRUE(model.module().is_training());
    return torch::cross_entropy_loss(model(batch.data), batch.target);
  });
  trainer.on(Event::IterationCompleted, [&](const State& state) {
    const auto whole = [&](const at::Tensor& all) { return all.split(5)[state.epoch_step - 1]; };
    plain_optimizer.zero_grad();
    const at::Tensor loss = torch::cross_entropy_loss(plain(whole(data)), whole(targets));
    loss.backward();
    plain_optimizer.step();
    EXPECT_NEAR(state.metrics.at("train/loss"), loss.item<double>(), 1e-5);
    model.eval();
  });
  EXPECT_EQ(trainer.run(loader, {.epochs = 2}).step, 6);
  EXPECT_TRUE(close(model.module().weight, plain->weight, 1e-5));
}

TEST(Trainer, LeavesAFrozenLayerFrozenAfterAnEvaluation) {
  torch::nn::BatchNorm1d frozen(2);
  torch::nn::BatchNorm1d live(2);
  DistributedDataParallel model(torch::nn::Sequential(frozen, live), world());
  torch::optim::SGD optimizer(model.parameters(), 0.1);
  auto trainer = make_trainer(world(), model, optimizer,
                              [&](int) { return model(on_device(at::randn({4, 2}))).mean(); });
  frozen->eval();
  trainer.on(Event::IterationStarted, [&] { model.eval(); });
  trainer.run(std::vector{1, 2, 3});
  EXPECT_EQ(frozen->num_batches_tracked.item<int>(), 0);
  EXPECT_EQ(live->num_batches_tracked.item<int>(), 3);
}

TEST(Trainer, RefusesAParameterFromOutsideTheModel) {
  DistributedDataParallel model(torch::nn::Linear(1, 1), world());
  torch::optim::SGD optimizer({at::ones(5).requires_grad_()}, 0.1);
  EXPECT_THAT([&] { make_trainer(world(), model, optimizer, [](int) { return at::ones(1); }); },
              throws<InputError>("Float [5]"));
}

TEST(Trainer, RecordsSeveralValuesOfTheLossFunction) {
  DistributedDataParallel model(torch::nn::Linear(1, 1), world());
  torch::optim::SGD optimizer(model.parameters(), 0.25);
  DataLoader loader(Dataset(at::arange(7.0).unsqueeze(1), {}), world(),
                    {.global_batch = 7, .max_micro_batch = 2});
  auto trainer = make_trainer(world(), model, optimizer, [&](const Batch& batch) {
    return Values{{"loss", model(batch.data).mean()}, {"input", batch.data.mean()}, {"constant", 2.5}};
  });
  const State& end = trainer.run(loader);
  EXPECT_EQ(end.step, 1);
  EXPECT_EQ(end.samples, 7);
  EXPECT_NEAR(end.metrics.at("train/input"), 3, 1e-6);
  EXPECT_DOUBLE_EQ(end.metrics.at("train/constant"), 2.5);
  EXPECT_EQ(end.metrics.at("train/lr"), 0.25);

  auto nameless = make_trainer(world(), model, optimizer, [](int) { return Values{{"error", 1.0}}; });
  world().set_batch_weight(1);
  EXPECT_THAT([&] { nameless.run(std::vector{1}); }, throws<InputError>("named 'loss'"));
}

TEST(Trainer, SkipsAnUpdateOnAllRanksWhenOneAsks) {
  DistributedDataParallel model(Picker(), world());
  const at::Tensor before = model.module().a.clone();
  torch::optim::SGD optimizer(model.parameters(), 1);
  auto trainer = make_trainer(world(), model, optimizer, [&](int) { return model(std::string("a")); });
  HandlerId only_here{};
  if (world().rank() == last_rank()) {
    only_here = trainer.on(Event::GradientsReady, {.once = 2}, [&] {
      EXPECT_TRUE(all_are(model.module().a.grad(), 1));
      trainer.skip_update();
      trainer.remove(only_here);
    });
  }
  trainer.on_rank0(Event::IterationStarted, {.once = 4}, [&] { trainer.skip_update(); });
  trainer.run(std::vector{1, 2, 3, 4});
  EXPECT_TRUE(all_are(before - model.module().a, 2));
}

}  // namespace
}  // namespace muster
