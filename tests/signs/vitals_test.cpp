#include <thread>

#include "cluster/vital_signs.h"
#include "tests/ranks.h"

namespace muster {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

const cluster::Vitals& vitals = cluster::own_vitals();

std::string shown() { return c10::str(cluster::name_of(vitals.phase), " ", vitals.step.load()); }

// What the vitals show at each of its calls.
struct Diary {
  void operator()(const std::string& moment) { entries.push_back(moment + ": " + shown()); }
  std::vector<std::string> entries;
};

// It is read on the program's thread, so that `on_read` sees what the vitals show meanwhile.
DataLoader loader_of(std::int64_t batches, const std::function<void()>& on_read = [] {}) {
  const auto get = [on_read](std::int64_t) {
    on_read();
    return Sample{at::ones({2}), at::zeros({}, at::kLong)};
  };
  return {Dataset(batches * world().size(), get), world(), {.global_batch = world().size(), .threads = 0}};
}

// It must be the first test: it is about the start of a process, in which no loop has run yet.
TEST(Vitals, FollowTheModelOfAProgramWithItsOwnLoader) {
  DistributedDataParallel model(torch::nn::Linear(2, 2), world());
  Diary note;
  const auto pass = [&] {
    const at::Tensor loss = model(on_device(at::ones({1, 2}))).sum();
    note("forward");
    loss.backward();
    note("backward");
  };
  note("before");
  pass();
  EXPECT_EQ(vitals.training_ns, 0);
  {
    const NoSync local = model.no_sync();
    pass();
  }
  std::this_thread::sleep_for(5ms);
  pass();
  model.eval();
  model(on_device(at::ones({1, 2})));
  note("scoring");
  EXPECT_THAT(note.entries,
              ElementsAre("before: starting 0", "forward: starting 1", "backward: at other work 1",
                          "forward: training 2", "backward: at other work 2", "forward: training 2",
                          "backward: at other work 2", "scoring: at other work 2"));
  EXPECT_EQ(vitals.steps_done, 2);
  EXPECT_GE(std::chrono::nanoseconds(vitals.own_ns), 5ms);
}

// The process is past its start.
class RunningVitals : public testing::Test {
 protected:
  RunningVitals() {
    cluster::end_step();
    cluster::show_step(0);
    steps_before_ = vitals.steps_done;
  }
  std::uint64_t steps_done() const { return vitals.steps_done - steps_before_; }

  Diary note;

 private:
  std::uint64_t steps_before_;
};

TEST_F(RunningVitals, FollowATrainerThroughItsEvents) {
  DistributedDataParallel model(torch::nn::Linear(2, 2), world());
  torch::optim::SGD optimizer(model.parameters(), 0.1);
  DataLoader train = loader_of(2, [&] { note("read"); });
  DataLoader held_out = loader_of(1, [&] { note("read"); });
  auto trainer = make_trainer(world(), model, optimizer, [&](const Batch& batch) {
    const at::Tensor loss = model(batch.data).sum();
    note("loss");
    return loss;
  });
  const auto predict = [&](const Batch& batch) {
    const at::Tensor output = model(batch.data);
    note("predict");
    return output;
  };
  Evaluator evaluator(world(), model.module(), held_out, predict, {{"accuracy", metrics::accuracy()}},
                      {.every_steps = 2, .progress_bar = false});
  trainer.attach(evaluator);
  for (const Event& event :
       {Event::Started, Event::EpochStarted, Event::IterationCompleted, Event::EpochCompleted,
        Event::measured("val/accuracy"), Event::Finishing, Event::Settled, Event::Completed}) {
    trainer.on(event, [&, event] { note(event.name()); });
  }
  trainer.run(train);
  note("after");
  EXPECT_THAT(
      note.entries,
      ElementsAre("Started: at other work 0", "EpochStarted: at other work 0", "read: loading data 1",
                  "loss: training 1", "IterationCompleted: training 1", "Settled: training 1",
                  "read: loading data 2", "loss: training 2", "read: validating 2", "predict: validating 2",
                  "IterationCompleted: training 2", "EpochCompleted: at other work 2",
                  "val/accuracy: at other work 2", "Finishing: at other work 2", "Settled: training 2",
                  "Completed: at other work 2", "after: at other work 2"));
  EXPECT_EQ(steps_done(), 2);
}

TEST_F(RunningVitals, TakeANestedEngineForAValidationAndOutliveAFailure) {
  const std::vector data = {1, 2};
  Engine outer(world());
  Engine inner(world());
  const auto step = [&](int number) {
    if (number == 2) throw Error("stop");
    inner.run(data, [&](int) { note("inner"); });
    note("outer");
  };
  EXPECT_THROW(outer.run(data, step), Error);
  note("after");
  inner.run(std::vector{1}, [&](int) { note("alone"); });
  EXPECT_THAT(note.entries, ElementsAre("inner: validating 1", "inner: validating 1", "outer: training 1",
                                        "after: at other work 2", "alone: training 1"));
}

TEST_F(RunningVitals, FollowAPlainLoop) {
  DataLoader train = loader_of(2, [&] { note("read"); });
  DataLoader other = loader_of(1, [&] { note("read other"); });
  train.seek(3, 1);
  for ([[maybe_unused]] const Batch& batch : train) {
    for ([[maybe_unused]] const Batch& extra : other) note("extra");
    const at::NoGradGuard no_grad;
    for ([[maybe_unused]] const Batch& held_out : other) note("scoring");
    note("step");
  }
  note("after");
  EXPECT_THAT(note.entries,
              ElementsAre("read: loading data 8", "read other: loading data 8", "extra: training 8",
                          "read other: validating 8", "scoring: validating 8", "step: training 8",
                          "after: at other work 8"));
  EXPECT_EQ(steps_done(), 1);
}

TEST_F(RunningVitals, AreNotHeldByIteratorsThatAreKept) {
  DataLoader train = loader_of(2);
  DataLoader held_out = loader_of(3);
  const auto without_grad = [](const auto& action) {
    const at::NoGradGuard no_grad;
    return action();
  };
  auto scored = without_grad([&] { return held_out.begin(); });
  const auto trained = train.begin();
  note("loop");
  without_grad([&] { return ++scored; });
  note("scoring");
  Engine(world()).run(std::vector{1}, [&](int) { note("engine"); });
  note("after");
  EXPECT_THAT(note.entries, ElementsAre("loop: training 1", "scoring: validating 1", "engine: training 1",
                                        "after: at other work 1"));
}

TEST_F(RunningVitals, CountTheBatchesOfJoinOverEpochs) {
  const std::vector<Batch> own(world().rank() == 0 ? 2 : 1, {at::ones({1}), at::ones({1}), 1});
  for (int epoch = 0; epoch < 2; ++epoch) {
    for ([[maybe_unused]] const Batch& batch : join(own, world())) note("step");
    note("after");
  }
  EXPECT_THAT(note.entries, ElementsAre("step: training 1", "step: training 2", "after: at other work 2",
                                        "step: training 3", "step: training 4", "after: at other work 4"));
  EXPECT_EQ(steps_done(), 4);
}

TEST_F(RunningVitals, ShowALongTaskOnAnyThreadAndWhateverRunsWithinIt) {
  DataLoader loader = loader_of(1, [&] { note("read"); });
  const std::uint64_t trained_before = vitals.training_ns;
  {
    const LongTask task;
    for ([[maybe_unused]] const Batch& batch : loader) note("step");
  }
  EXPECT_EQ(vitals.training_ns, trained_before);
  for ([[maybe_unused]] const Batch& batch : loader) {
    std::thread([&] {
      const LongTask task;
      note("task");
    }).join();
    const std::uint64_t before = vitals.progress;
    heartbeat();
    EXPECT_GT(vitals.progress, before);
    note("step");
  }
  EXPECT_THAT(note.entries, ElementsAre("read: at other work 1", "step: at other work 1",
                                        "read: loading data 2", "task: at other work 2", "step: training 2"));
}

TEST_F(RunningVitals, ShowNothingOfWorkInTheBackground) {
  const Communicator side = world().communicator().duplicate();
  const auto all = [] { return std::tuple(vitals.progress.load(), vitals.collectives.load(), shown()); };
  const auto before = all();
  const auto waited_before = cluster::Waiting::total();
  std::thread([&] {
    const cluster::BackgroundWork background;
    const cluster::InPhase saving(cluster::Phase::Saving);
    side.barrier();
    EXPECT_EQ(all(), before);
  }).join();
  EXPECT_EQ(cluster::Waiting::total(), waited_before);
}

// The other ranks come only when rank 0 has been seen to wait, and has done so for a while.
TEST_F(RunningVitals, TellWaitingForOthersFromOwnTime) {
  if (world().size() == 1) return;
  const Communicator& ranks = world().communicator();
  const Communicator side = ranks.duplicate();
  const auto let_the_others_come = [&] {
    const cluster::BackgroundWork background;
    const auto deadline = std::chrono::steady_clock::now() + 30s;
    while (vitals.waits == 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
    std::this_thread::sleep_for(20ms);
    EXPECT_EQ(vitals.waits, 1);
    side.barrier();
  };
  const std::uint64_t own_before = vitals.own_ns;
  const std::uint64_t training_before = vitals.training_ns;
  Engine(world()).run(std::vector{1}, [&](int) {
    std::this_thread::sleep_for(10ms);
    if (ranks.rank() != 0) {
      side.barrier();
      return ranks.barrier();
    }
    const std::uint64_t begun = vitals.collectives;
    const Work work = ranks.barrier_async();
    EXPECT_EQ(vitals.collectives, begun + 1);
    EXPECT_EQ(vitals.waits, 0);
    const std::jthread observer(let_the_others_come);
    work.wait();
    EXPECT_EQ(vitals.waits, 0);
  });
  const std::chrono::nanoseconds own(vitals.own_ns - own_before);
  EXPECT_GE(own, 10ms);
  EXPECT_GE(std::chrono::nanoseconds(vitals.training_ns - training_before) - own,
            ranks.rank() == 0 ? 20ms : 0ms);
}

}  // namespace
}  // namespace muster
