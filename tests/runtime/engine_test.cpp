#include <forward_list>

#include "tests/runtime/one_process.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

using testing::ElementsAre;

// The events of a run in words: brackets for epochs and iterations, and the step at each Settled.
template <typename Range>
std::string story_of(const Range& letters, const RunOptions& options) {
  Engine engine(world());
  std::string story;
  const auto tell = [&](Event event, const std::string& words) {
    engine.on(event, [&, words] { story += words; });
  };
  tell(Event::Restoring, "restoring ");
  tell(Event::Started, "started ");
  tell(Event::EpochStarted, "[");
  tell(Event::IterationStarted, "(");
  tell(Event::IterationCompleted, ")");
  tell(Event::EpochCompleted, "]");
  tell(Event::Completed, " completed");
  engine.on(Event::Settled, [&](const State& state) {
    story += std::to_string(state.step) + (state.outcome == Outcome::Running ? "" : "!");
  });
  engine.run(letters, [&](char letter) { story += letter; }, options);
  return story;
}

TEST(Engine, FiresEventsInOrderUntilTheFirstLimit) {
  const std::string two = "ab";
  EXPECT_EQ(story_of(two, {}), "restoring started [(a)1(b)]2! completed");
  EXPECT_EQ(story_of(two, {.epochs = 2}), "restoring started [(a)1(b)]2[(a)3(b)]4! completed");
  EXPECT_EQ(story_of(two, {.max_steps = 3}), "restoring started [(a)1(b)]2[(a)3! completed");
  EXPECT_EQ(story_of(two, {.epochs = 1, .max_steps = 3}), "restoring started [(a)1(b)]2! completed");
  EXPECT_EQ(story_of(two, {.epochs = 0}), "restoring started  completed");
}

TEST(Engine, RunsARangeOfUnknownLength) {
  EXPECT_EQ(story_of(std::forward_list{'a'}, {.epochs = 2}), "restoring started [(a)1]1[(a)2]2! completed");
}

TEST(Engine, RefusesEmptyDataAndWrongOptions) {
  EXPECT_THAT([] { story_of(std::string(), {.max_steps = 5}); }, throws<InputError>("no batch"));
  EXPECT_THAT([] { story_of(std::string("a"), {.epochs = -1}); }, throws<InputError>("negative"));
  EXPECT_THAT([] { Engine(world()).on(Event::Started, {.every = 0}, [] {}); }, throws<InputError>("every"));
}

TEST(Engine, FiltersByEpochOrStepAndByRank) {
  Engine engine(world());
  std::vector<std::int64_t> epochs;
  std::vector<std::int64_t> steps;
  engine.on(Event::EpochCompleted, {.every = 2}, [&](const State& state) { epochs.push_back(state.epoch); });
  engine.on_rank0(Event::IterationCompleted, {.every = 7},
                  [&](const State& state) { steps.push_back(state.step); });
  engine.run(std::vector{1, 2, 3}, [](int) {}, {.epochs = 5});
  EXPECT_THAT(epochs, ElementsAre(2, 4));
  EXPECT_EQ(steps, (world().rank() == 0 ? std::vector<std::int64_t>{7, 14} : std::vector<std::int64_t>{}));
}

TEST(Engine, WhatNeedsAllRanksThrowsInARank0Handler) {
  Engine engine(world());
  DataLoader loader(Dataset(at::ones(3), {}), world(), {.global_batch = 3});
  engine.on_rank0(Event::Started, [&] {
    EXPECT_THAT([] { world().communicator().all_reduce(at::ones(1)); }, throws<Error>("rank 0 alone"));
    EXPECT_THAT([&] { loader.begin(); }, throws<Error>("rank 0 alone"));
  });
  engine.fire(Event::Started);
  EXPECT_NO_THROW(world().communicator().barrier());
}

TEST(Engine, ShowsLoggersEachValueOnce) {
  Engine engine(world());
  std::vector<std::map<std::string, double>> seen;
  engine.on(Event::Recorded, [&](const State& state) { seen.push_back(state.recorded); });
  engine.on(Event::EpochCompleted, [&] { engine.record("b", 9); });
  engine.on(Event::Started, [&] { engine.record("b", 0); });
  engine.on(Event::Recorded, [&] { EXPECT_THAT([&] { engine.record("c", 0); }, throws<Error>("too late")); });
  const State& end = engine.run(std::vector{1, 2}, [&](int value) { engine.record("a", value); });
  EXPECT_EQ(seen, (decltype(seen){{{"b", 0}}, {{"a", 1}}, {{"a", 2}, {"b", 9}}}));
  EXPECT_EQ(end.metrics, seen.back());
}

TEST(Engine, WhatStartedHandlersDrawDoesNotChangeAResumedRun) {
  const auto last_draw = [](const std::filesystem::path& folder, std::int64_t steps) {
    torch::manual_seed(1);
    Engine engine(world());
    engine.attach(Checkpoint(folder));
    engine.on(Event::Started, [] { at::rand(4, world().device()); });
    at::Tensor drawn;
    engine.run(std::vector{1, 2}, [&](int) { drawn = at::rand(1, world().device()); }, {.max_steps = steps});
    return drawn;
  };
  const ScratchFolder folder;
  last_draw(folder / "broken", 2);
  const at::Tensor resumed = last_draw(folder / "broken", 4);
  EXPECT_TRUE(close(resumed, last_draw(folder / "unbroken", 4)));
}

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

}  // namespace
}  // namespace muster
