#include <set>
#include <thread>

#include "os/host.h"
#include "tests/engine/logged.h"
#include "tests/runtime/one_process.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

const State& run_over_scores(Engine& engine, const std::vector<double>& scores) {
  return engine.run(scores,
                    [&](double score) { engine.record("val/score", world().rank() == 0 ? score : 0); });
}

TEST(EarlyStopping, StopsWhenThePatienceIsUsedUp) {
  const auto last_step = [](const Score& score, const std::vector<double>& scores) {
    Engine engine(world());
    engine.attach(EarlyStopping(score, {.patience = 2, .min_delta = 0.5}));
    return run_over_scores(engine, scores).step;
  };
  EXPECT_EQ(last_step(maximize("val/score"), {1, 0, 2, 2.4, 2.5, 9, 9}), 5);
  EXPECT_EQ(last_step(maximize("val/score"), {1, 1.4, 1.8, 2.2, 2.6, 3}), 6);
  EXPECT_EQ(last_step(minimize("val/score"), {NAN, 3, 2, -INFINITY, NAN, 0, 0}), 5);
}

TEST(BestModels, KeepsTheBestAndOnlyTouchesItsOwnFiles) {
  const ScratchFolder folder;
  folder.write("step-1.notes.txt", "mine");
  folder.write("step-1.val-loss.0.safetensors", "another score's");
  Engine engine(world());
  const auto weights = [&] { return StateDict{{"step", at::tensor(engine.state().step)}}; };
  engine.attach(BestModels(folder.path(), maximize("val/score"), {.keep = 2, .weights = weights}));
  run_over_scores(engine, {-1e-9, 0.7, NAN, 0.1 + 0.2, 0.7, 0.7, 0.5});
  if (world().rank() != 0) {
    EXPECT_FALSE(std::filesystem::exists(folder / "best.safetensors"));
    return;
  }
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path()))
    names.insert(entry.path().filename());
  EXPECT_THAT(names,
              testing::ElementsAre("best.safetensors", "step-1.notes.txt", "step-1.val-loss.0.safetensors",
                                   "step-2.val-score.0.7.safetensors", "step-5.val-score.0.7.safetensors"));
  EXPECT_EQ(load_safetensors(folder / "best.safetensors").at("step").item<int>(), 2);
  EXPECT_EQ(load_safetensors(folder / "step-5.val-score.0.7.safetensors").at("step").item<int>(), 5);
}

TEST(TimeLimit, SuspendsAJobAndStopsARun) {
  using namespace std::chrono_literals;
  const ScratchFolder folder;
  const auto job = [&](const TimeLimitOptions& limit, std::chrono::milliseconds step_time) {
    Engine engine(world());
    engine.attach(Checkpoint(folder.path()));
    engine.attach(TimeLimit(limit));
    const State& end =
        engine.run(std::vector{1}, [&](int) { std::this_thread::sleep_for(step_time); }, {.epochs = 100});
    return std::pair(end.step, end.outcome);
  };
  // Each limit is over after one step, however slow the machine is.
  EXPECT_EQ(job({.per_job = 1ns, .total = 1h}, 200ms), std::pair(1L, Outcome::Suspended));
  EXPECT_EQ(job({.per_job = 1ns, .total = 200ms}, 0ms), std::pair(2L, Outcome::Stopped));
  EXPECT_THAT([] { TimeLimit({}); }, throws<InputError>("per_job or total"));
}

// A model with sync-BN, whose steps may have a fault on the last rank.
class FaultyRun {
 public:
  enum class Fault { None, InInput, InLoss, InGradient };

  FaultyRun()
      : model(make(), world(), {.sync_batch_norm = true}),
        optimizer_(model.parameters(), torch::optim::SGDOptions(0.1).momentum(0.9)) {}

  State run(const std::vector<Fault>& faults, const NonFiniteGuardOptions& guard,
            const TrainerOptions& options = {}) {
    const auto loss = [&](Fault fault) {
      const auto here = [&](Fault kind) { return fault == kind && world().rank() == last_rank(); };
      const at::Tensor input = on_device(shared_noise({4, 2}, at::kFloat)) + (here(Fault::InInput) ? NAN : 0);
      const at::Tensor bias = model.module().named_parameters()["2.bias"];
      const at::Tensor root = (bias * 0 + (here(Fault::InGradient) ? 0 : 1)).sqrt().sum();
      return model(input).square().mean() + root + (here(Fault::InLoss) ? INFINITY : 0);
    };
    auto trainer = make_trainer(world(), model, optimizer_, loss, options);
    trainer.attach(NonFiniteGuard(guard));
    return trainer.run(faults);
  }

  DistributedDataParallel<torch::nn::SequentialImpl> model;

 private:
  static torch::nn::Sequential make() {
    torch::manual_seed(1);
    return torch::nn::Sequential(torch::nn::Linear(2, 3), torch::nn::BatchNorm1d(3), torch::nn::Linear(3, 1));
  }

  torch::optim::SGD optimizer_;
};

using enum FaultyRun::Fault;

TEST(NonFiniteGuard, SkipsAStepAsIfItHadNotBeenAndNamesTheRank) {
  FaultyRun clean;
  clean.run({None, None}, {});
  const std::string origin =
      c10::str(" not finite at step 2: it began with rank ", last_rank(), " on ", os::host_name());
  const bool alone = world().size() == 1;
  for (const auto& [fault, finding] :
       {std::pair(InInput,
                  "the loss is" + origin + (alone ? ", in the loss;" : ", in the input of a batch norm;")),
        {InLoss, "the loss is" + origin + ", in the loss;"},
        {InGradient, "the gradients are" + origin + ", in the gradient of 2.bias;"}}) {
    FaultyRun faulty;
    State end;
    EXPECT_THAT(logged_by([&] { end = faulty.run({None, fault, None, fault}, {.max_skips = 1}); }),
                HasSubstr(finding));
    EXPECT_EQ(end.metrics.at("train/skipped_steps"), 2);
    EXPECT_TRUE(same_state(faulty.model.module(), clean.model.module(), 0));
  }
}

TEST(NonFiniteGuard, EndsTheRunOnAllRanksWithItsWeightsUnspoilt) {
  FaultyRun clean;
  clean.run({None}, {});
  FaultyRun faulty;
  EXPECT_THAT([&] { faulty.run({None, InInput, None}, {}); },
              throws<Error>(c10::str("step 2: it began with rank ", last_rank())));
  EXPECT_THAT([&] { faulty.run({InLoss, InGradient, InInput}, {.max_skips = 2}); },
              throws<Error>("3 steps in a row"));
  EXPECT_TRUE(same_state(faulty.model.module(), clean.model.module(), 0));
}

TEST(NonFiniteGuard, LeavesOverflowsToTheLossScaler) {
  const TrainerOptions half{.precision = Precision::Float16, .loss_scaler = {.initial_scale = 0x1p60}};
  EXPECT_EQ(FaultyRun().run({None, None}, {}, half).metrics.at("train/loss_scale"), 0x1p59);
  EXPECT_THAT([&] { FaultyRun().run({InLoss}, {}, half); }, throws<Error>("in the loss"));
  EXPECT_THAT([&] { FaultyRun().run(std::vector(40, InGradient), {}, {.precision = Precision::Float16}); },
              throws<Error>("the gradients are not finite at step 37"));
}

TEST(NonFiniteGuard, IgnoresTheStandInOfAnEmptyShard) {
  DistributedDataParallel model(torch::nn::Linear(1, 1), world());
  torch::optim::SGD optimizer(model.parameters(), 0.1);
  DataLoader loader(Dataset(at::ones({2, 1}), {}), world(), {.global_batch = 1});
  auto trainer = make_trainer(world(), model, optimizer,
                              [&](const Batch& batch) { return model(batch.data).sum() / batch.weight; });
  trainer.attach(NonFiniteGuard());
  EXPECT_EQ(trainer.run(loader).step, 2);
}

TEST(WeightAverage, FollowsTheWeightsAndLendsThemToAnEvaluator) {
  torch::nn::BatchNorm1d model(1);
  model->weight.set_data(model->weight.to(at::kBFloat16));
  const at::Tensor mask = model->register_buffer("mask", at::tensor({0.0F, -INFINITY}));
  const WeightAverage average(*model, {.decay = 0.75, .every = 2});
  std::vector<int> once = {1};
  const auto predict = [&](int) { return Prediction{model->running_mean}; };
  const auto mean = metrics::mean([](const at::Tensor& output, const at::Tensor&) { return output; });
  Evaluator evaluator(world(), *model, once, predict, {{"seen", mean}}, {.average = average});
  Engine engine(world());
  engine.attach(average);
  engine.attach(evaluator);
  const State& end = engine.run(std::vector{1, 8, 1, 16}, [&](int value) {
    for (const auto& [name, tensor] : state_dict(*model)) {
      if (name != "mask") tensor.fill_(value);
    }
  });
  EXPECT_EQ(end.metrics.at("val/seen"), 10);
  EXPECT_TRUE(all_are(model->running_mean, 16));
  const StateDict weights = average.weights();
  EXPECT_TRUE(all_are(weights.at("weight"), 10));
  EXPECT_EQ(weights.at("weight").scalar_type(), at::kBFloat16);
  EXPECT_TRUE(weights.at("mask").equal(mask));
  EXPECT_EQ(weights.at("num_batches_tracked").item<int>(), 16);
}

// Sleeps are lower bounds, so a slow machine cannot fail this.
TEST(Profile, BooksEachMomentToItsOwnAccount) {
  using namespace std::chrono_literals;
  const auto slow_sample = [](std::int64_t) {
    std::this_thread::sleep_for(5ms);
    return Sample{at::ones(1)};
  };
  DataLoader loader(Dataset(world().size(), slow_sample), world(),
                    {.global_batch = world().size(), .threads = 0});
  Engine engine(world());
  const Event inner("Inner");
  engine.on(inner, [] { std::this_thread::sleep_for(20ms); });
  const auto start = std::chrono::steady_clock::now();
  engine.run(loader, [&](const Batch&) {
    std::this_thread::sleep_for(10ms);
    engine.fire(inner);
    world().communicator().barrier();
  });
  const Profile profile = engine.profile();
  ASSERT_EQ(profile.handlers.size(), 1);
  EXPECT_GE(profile.data, 5ms);
  EXPECT_GE(profile.step, 10ms);
  EXPECT_GE(profile.handlers[0].time, 20ms);
  EXPECT_GT(profile.communication_wait, 0ms);
  EXPECT_LE(profile.data + profile.step + profile.communication_wait + profile.handlers[0].time,
            std::chrono::steady_clock::now() - start);
}

TEST(Profiler, ShowsEachHandlerOverAllJobs) {
  const ScratchFolder folder;
  const auto job = [&] {
    Engine engine(world());
    engine.attach(Checkpoint(folder.path()));
    engine.attach(Profiler());
    engine.on(Event::IterationCompleted, [] {});
    engine.on(Event::Completed, [] {});
    engine.on(Event::EpochCompleted, {.every = 9}, [] {});
    engine.run(std::vector{1, 2, 3}, [](int) {}, {.epochs = 2, .epochs_per_job = 1});
  };
  job();
  const std::string table = logged_by(job);
  for (const char* row :
       {"data +[0-9.]+ s", "step +[0-9.]+ s", "communication wait +[0-9.]+ s", "Checkpoint at Settled",
        "handlers_test.cpp:[0-9]+ at IterationCompleted +[0-9.]+ s +[0-9.]+%  6 calls",
        "handlers_test.cpp:[0-9]+ at EpochCompleted +not triggered"}) {
    EXPECT_THAT(table, ContainsRegex(row));
  }
  EXPECT_THAT(table, testing::Not(HasSubstr("at Completed")));
  EXPECT_EQ(table.find("most on rank") != std::string::npos, world().size() > 1);
}

}  // namespace
}  // namespace muster
