#include <forward_list>

#include "tests/optim/weights.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

using torch::optim::AdamWOptions;

torch::nn::Sequential seeded_network(double dropout) {
  torch::nn::Sequential layers(torch::nn::Linear(20, 30), torch::nn::Tanh(), torch::nn::Dropout(dropout),
                               torch::nn::Linear(30, 3));
  std::uint64_t seed = 0;
  for (const auto& [name, tensor] : state_dict(*layers)) tensor.copy_(seeded(++seed, tensor.sizes()) / 4);
  return layers;
}

struct Killed {};

// All that a program makes anew when it is restarted. Some samples have the target that the loss ignores.
struct Job {
  Job(std::int64_t samples, std::int64_t global_batch, double dropout = 0)
      : model(seeded_network(dropout), world()),
        loader(Dataset(seeded(9, {samples, 20}).cpu(), at::arange(samples).square() % 7 - 1), world(),
               {.global_batch = global_batch, .weigh = [](const Batch& batch) { return counted(batch); }}) {}

  static double counted(const Batch& batch) { return (batch.target >= 0).sum().item<double>(); }

  auto trainer(const TrainerOptions& options) {
    const auto loss = [this](const Batch& batch) {
      return torch::cross_entropy_loss(model(batch.data), batch.target.clamp_max(2), {}, at::Reduction::Mean,
                                       -1);
    };
    return make_trainer(world(), model, optimizer, loss, options);
  }

  // The weights and what was recorded last.
  StateDict outcome(const State& state) const {
    StateDict all = state_dict(model.module());
    for (const auto& [name, value] : state.metrics) all[name] = at::scalar_tensor(value, at::kDouble);
    return all;
  }

  DistributedDataParallel<torch::nn::SequentialImpl> model;
  FusedAdamW optimizer{model.parameters(), AdamWOptions(0.01).eps(0.01), sharded()};
  DataLoader loader;
};

TEST(Accumulation, EqualsOneBatchOfAllTheSamplesWithShortGroupsAndEmptyShards) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    Random random{seed};
    const auto from = [&](std::uint64_t low, std::uint64_t count) {
      return static_cast<std::int64_t>(low + random() % count);
    };
    const std::int64_t samples = from(3, 25);
    const std::int64_t batch = from(1, 7);
    const std::int64_t accumulation = from(2, 3);
    SCOPED_TRACE(c10::str(samples, " samples in ", accumulation, " batches of ", batch));
    const auto losses_and_weights = [&](std::int64_t size, std::int64_t count) {
      Job job(samples, size);
      auto trainer = job.trainer({.accumulation = count, .max_gradient_norm = 1.0});
      std::vector<double> losses;
      trainer.on(Event::Recorded,
                 [&](const State& state) { losses.push_back(state.recorded.at("train/loss")); });
      StateDict all = job.outcome(trainer.run(job.loader, {.epochs = 2}));
      all["losses"] = at::tensor(losses);
      return all;
    };
    expect_close(losses_and_weights(batch, accumulation), losses_and_weights(batch * accumulation, 1), 1e-5);
  }
}

TEST(Accumulation, FiresTheEventsOnceAStep) {
  Job job(1, 1);
  std::string story;
  const auto loss = [&](char letter) {
    story += letter;
    return job.model(seeded(1, {1, 20})).mean();
  };
  auto trainer = make_trainer(world(), job.model, job.optimizer, loss, {.accumulation = 2});
  trainer.on(Event::IterationStarted, [&] { story += "("; });
  trainer.on(Event::IterationCompleted, [&] { story += ")"; });
  trainer.on(Event::EpochCompleted, [&] { story += "|"; });
  const State& end = trainer.run(std::string("abcde"), {.epochs = 2});
  EXPECT_EQ(story, "(ab)(cd)(e)|(ab)(cd)(e)|");
  EXPECT_EQ(end.epoch_length, 3);
  EXPECT_EQ(end.last_step, 6);
}

TEST(Accumulation, IsTheSameOnDataThatDoesNotTellItsLength) {
  const auto train = [](const auto& seeds) {
    Job job(1, 1);
    const auto loss = [&](int seed) {
      return job.model(seeded(seed + world().rank(), {2, 20})).square().mean();
    };
    auto trainer = make_trainer(world(), job.model, job.optimizer, loss, {.accumulation = 3});
    return job.outcome(trainer.run(seeds, {.epochs = 2}));
  };
  expect_close(train(std::forward_list{10, 20, 30, 40, 50}), train(std::vector{10, 20, 30, 40, 50}), 1e-5);
}

TEST(TrainerOptions, ARunResumedAfterAnyStepEqualsAnUnbrokenOne) {
  const TrainerOptions options = {
      .accumulation = 2,
      .precision = Precision::Float16,
      .loss_scaler = {.initial_scale = 0x1p30, .growth_interval = 3, .backoff_factor = 0x1p-10},
      .max_gradient_norm = 0.5};
  const auto train = [&](const ScratchFolder& folder, std::int64_t killed_at) {
    Job job(33, 7, /*dropout=*/0.2);
    torch::manual_seed(world().rank());
    auto trainer = job.trainer(options);
    trainer.attach(Checkpoint(folder.path(), {.every = 1}));
    trainer.on(Event::IterationCompleted, [&](const State& state) {
      if (state.step == killed_at) throw Killed();
    });
    return job.outcome(trainer.run(job.loader, {.epochs = 2}));
  };
  const StateDict unbroken = train(ScratchFolder(), 0);
  EXPECT_EQ(unbroken.at("train/loss_scale").item<double>(), 0x1p11)
      << "after two skipped steps and three others";
  const ScratchFolder folder;
  for (std::int64_t step = 1; step <= 6; ++step) EXPECT_THROW(train(folder, step), Killed);
  expect_close(train(folder, 0), unbroken);

  Job changed(33, 7);
  auto trainer = changed.trainer({});
  trainer.attach(Checkpoint(folder.path()));
  EXPECT_THAT([&] { trainer.run(changed.loader); }, throws<InputError>("accumulation was 2 and is now 1"));
}

TEST(TrainerOptions, RunsForwardButNotHandlersInThePrecisionAndKeepsFloatWeights) {
  const auto network = [] {
    return torch::nn::Sequential(torch::nn::Conv1d(2, 4, 1), torch::nn::BatchNorm1d(4));
  };
  DistributedDataParallel model(network(), world(), {.sync_batch_norm = true});
  FusedSGD optimizer(model.parameters(), 0.1);
  const auto loss = [&](int) {
    const at::Tensor output = model(seeded(world().rank(), {3, 2, 5}));
    EXPECT_EQ(output.scalar_type(), at::kBFloat16);
    return torch::mse_loss(output, at::ones_like(output));
  };
  auto trainer = make_trainer(world(), model, optimizer, loss, {.precision = Precision::BFloat16});
  trainer.on(Event::IterationCompleted,
             [] { EXPECT_EQ(at::mm(seeded(1, {2, 2}), seeded(2, {2, 2})).scalar_type(), at::kFloat); });
  EXPECT_LT(trainer.run(std::vector<int>(20)).metrics.at("train/loss"), 0.5);
  for (const at::Tensor& parameter : model.parameters())
    EXPECT_EQ(parameter.grad().scalar_type(), at::kFloat);
}

TEST(TrainerOptions, AreChecked) {
  Job job(1, 1);
  EXPECT_THAT([&] { job.trainer({.accumulation = 0}); },
              throws<InputError>("accumulation must be at least 1"));
  EXPECT_THAT([&] { job.trainer({.max_gradient_norm = NAN}); }, throws<InputError>("max_gradient_norm"));
}

TEST(Checkpoint, MovesBetweenTheCpuAndTheWorldsDevice) {
  const ScratchFolder folder;
  const auto go_on = [&](c10::Device device) {
    Weights weights;
    weights.to(device);
    FusedAdamW optimizer(weights.parameters(), 0.1, sharded());
    CheckpointStore store(world(), folder.path());
    const Parts parts = {{"model", stateful(weights)}, {"optimizer", stateful(optimizer, weights)}};
    const std::int64_t step = store.restore(parts).value_or(0);
    weights.make_up_gradients(step);
    optimizer.step();
    store.save(step + 1, parts);
    return state_dict(weights);
  };
  Weights expected;
  FusedAdamW unbroken(expected.parameters(), 0.1);
  std::uint64_t step = 0;
  for (const c10::Device device : {world().device(), c10::Device(c10::kCPU), world().device()}) {
    expected.make_up_gradients(step++);
    unbroken.step();
    expect_close(go_on(device), state_dict(expected), 1e-5);
  }
}

}  // namespace
}  // namespace muster
