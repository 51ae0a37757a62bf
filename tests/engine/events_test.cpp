#include <forward_list>

#include "tests/engine/logged.h"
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
  const auto tell = [&](const Event& event, const std::string& words) {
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
  EXPECT_EQ(story_of(std::forward_list{'a'}, {.epochs = 2}), "restoring started [(a)]1[(a)]2! completed");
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
    EXPECT_THAT([] { story_of(std::string("a"), {}); }, throws<Error>("rank 0 alone"));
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

TEST(Engine, FiresTheEventsOfTheDocumentedTable) {
  DistributedDataParallel model(Picker(), world());
  torch::optim::SGD optimizer(model.parameters(), 0.1);
  auto trainer = make_trainer(world(), model, optimizer, [&](int) { return model(std::string("a")); });
  const ScratchFolder folder;
  std::vector<std::string> names;
  const std::vector<Event> order = {Event::Restoring,      Event::Started,
                                    Event::EpochStarted,   Event::FetchStarted,
                                    Event::FetchCompleted, Event::IterationStarted,
                                    Event::GradientsReady, Event::IterationCompleted,
                                    Event::EpochCompleted, Event::measured("train/loss"),
                                    Event::Stopping,       Event::Finishing,
                                    Event::Recorded,       Event::Settled,
                                    Event::Saving,         Event::Completed};
  std::vector<std::string> expected;
  for (const Event& event : order) {
    trainer.on(event, [&, event] { names.push_back(event.name()); });
    expected.push_back(event.name());
  }
  trainer.attach(Checkpoint(folder.path()));
  trainer.on(Event::IterationCompleted, [&] { trainer.stop("enough"); });
  trainer.run(std::vector{1}, {.epochs = 2});
  EXPECT_EQ(names, expected);
}

TEST(Engine, GivesAnEpochAFixedLength) {
  const RunOptions options{.epochs = 3, .epoch_length = 2};
  const std::string story = "restoring started [(a)1(b)]2[(c)3(a)]4[(b)5(c)]6! completed";
  EXPECT_EQ(story_of(std::string("abc"), options), story);
  EXPECT_EQ(story_of(std::forward_list{'a', 'b', 'c'}, options), story);
  EXPECT_EQ(story_of(std::string("a"), {.epoch_length = 2}), "restoring started [(a)1(a)]2! completed");
  EXPECT_THAT([] { story_of(std::forward_list<char>(), {.epoch_length = 2}); },
              throws<InputError>("no batch"));
}

TEST(Engine, RunsInInstalments) {
  Engine engine(world());
  std::vector<std::pair<std::int64_t, Outcome>> ends;
  int finishes = 0;
  engine.on(Event::Finishing, [&] { ++finishes; });
  for (int job = 0; job < 3; ++job) {
    const State& end = engine.run(std::vector{1, 2}, [](int) {}, {.epochs = 5, .epochs_per_job = 2});
    ends.emplace_back(end.step, end.outcome);
  }
  EXPECT_EQ(ends, (decltype(ends){{4, Outcome::Suspended}, {8, Outcome::Suspended}, {10, Outcome::Done}}));
  EXPECT_EQ(finishes, 1);
}

TEST(Engine, FiltersOnceAndByAPredicateAndCountsEventsOfYourOwn) {
  Engine engine(world());
  const Event odd("Odd");
  std::string story;
  const auto tell = [&](char letter) {
    return [&, letter](const State& state) { story += letter + std::to_string(state.step); };
  };
  engine.on(Event::IterationStarted, {.once = 3}, tell('o'));
  engine.on(Event::EpochCompleted, {.once = 2}, tell('e'));
  engine.on(Event::IterationStarted,
            {.every = 2, .when = [](const State& state) { return state.epoch == 3; }}, tell('w'));
  engine.on(odd, {.every = 2}, tell('c'));
  engine.on(Event("Started"), tell('!'));  // not the engine's own
  engine.run(std::vector{1, 2},
             [&](int value) {
               if (value == 1) engine.fire(Event("Odd"));
             },
             {.epochs = 4});
  EXPECT_EQ(story, "o3c3e4w6c7");
}

TEST(Engine, RemovesHandlersAlsoWhileItCallsThem) {
  Engine engine(world());
  std::string story;
  HandlerId first{};
  HandlerId third{};
  first = engine.on(Event::IterationStarted, [&, mark = std::string(40, 'a')] {
    engine.remove(first);
    engine.remove(third);
    engine.on(Event::IterationStarted, [&] { story += 'd'; });
    story += mark.front();
  });
  engine.on(Event::IterationStarted, [&] { story += 'b'; });
  third = engine.on(Event::IterationStarted, [&] { story += 'c'; });
  engine.remove(HandlerId{});
  engine.run(std::vector{1, 2}, [](int) {});
  EXPECT_EQ(story, "abbd");
}

TEST(Engine, RecordsWhatAStepReturnsAsAMeanOverAllSamples) {
  Engine engine(world());
  DataLoader loader(Dataset(at::arange(7.0), {}), world(), {.global_batch = 5, .shuffle = false});
  std::vector<double> means;
  engine.on(Event::IterationCompleted,
            [&](const State& state) { means.push_back(state.metrics.at("mean")); });
  engine.run(loader, [](const Batch& batch) {
    return Values{{"mean", batch.data.mean() * batch.weight / batch.weight}};
  });
  EXPECT_THAT(means, testing::Pointwise(testing::DoubleNear(1e-6), {2.0, 5.5}));
  world().set_batch_weight(1);
  EXPECT_THAT([&] { engine.run(std::vector{1}, [](int) { return Values{{"wide", at::ones(2)}}; }); },
              throws<InputError>("'wide' must be one number"));
}

TEST(Engine, StopsAllRanksAtTheStepAtWhichRank1AloneAsks) {
  Engine engine(world());
  const int asker = std::min(1, last_rank());
  engine.on(Event::IterationCompleted, {.once = 3}, [&] {
    if (world().rank() == asker) engine.stop("enough");
    if (world().rank() == 0) engine.suspend("a stop goes first");
  });
  const State& end =
      engine.run(std::vector{1, 2}, [](int) { world().communicator().barrier(); }, {.epochs = 9});
  EXPECT_EQ(end.step, 3);
  EXPECT_EQ(end.outcome, Outcome::Stopped);
  EXPECT_EQ(end.reason, asker == 0 ? "enough" : "enough (asked by rank 1)");
}

TEST(Engine, KeepsAStopAcrossAResumeUntilTheLimitsChange) {
  const ScratchFolder folder;
  const auto steps_run = [&](std::int64_t epochs) {
    Engine engine(world());
    engine.attach(Checkpoint(folder.path()));
    engine.on(Event::IterationCompleted, {.once = 3}, [&] { engine.stop("enough"); });
    int steps = 0;
    engine.run(std::vector{1, 2}, [&](int) { ++steps; }, {.epochs = epochs});
    return steps;
  };
  EXPECT_EQ(steps_run(4), 3);
  EXPECT_THAT(logged_by([&] { EXPECT_EQ(steps_run(4), 0); }),
              testing::HasSubstr("stopped at step 3 (enough)"));
  EXPECT_EQ(steps_run(5), 7);
}

TEST(Engine, GivesAllRanksTheValueThatRank0HasMeasured) {
  Engine engine(world());
  std::vector<double> seen;
  engine.on_rank0(Event::EpochCompleted,
                  [&](const State& state) { engine.record("score", static_cast<double>(state.step)); });
  engine.on(Event::IterationCompleted, [&] {
    if (world().rank() != 0) engine.record("score", -1);
  });
  engine.on(Event::measured("score"), [&](const State& state) {
    seen.push_back(state.metrics.at("score"));
    engine.record("score", 0);
  });
  engine.on(Event::measured("scroe"), [] { FAIL(); });
  EXPECT_THAT(logged_by([&] { engine.run(std::vector{1, 2}, [](int) {}, {.epochs = 2}); }),
              testing::HasSubstr("'scroe', which was never recorded"));
  EXPECT_THAT(seen, ElementsAre(2, 4));
}

TEST(Engine, TellsHandlersOfAFailureAndPassesItOn) {
  Engine engine(world());
  std::string story;
  engine.on(Event::Failed, [] { world().communicator().barrier(); });
  engine.on(Event::Failed, [&](const State& state) {
    EXPECT_THAT([&] { std::rethrow_exception(state.error); }, throws<std::runtime_error>("broken"));
    story += "failed at " + std::to_string(state.step);
  });
  engine.on(Event::Completed, [&] { story += ", completed"; });
  const auto step = [](int value) {
    if (value == 2) throw std::runtime_error("broken");
  };
  EXPECT_THAT(logged_by([&] {
                EXPECT_THAT([&] { engine.run(std::vector{1, 2}, step); },
                            throws<std::runtime_error>("broken"));
              }),
              testing::HasSubstr("has failed too"));
  EXPECT_EQ(engine.run(std::vector{1}, step).step, 1);
  EXPECT_EQ(story, "failed at 2, completed");
}

TEST(Engine, GetsOnInInstalmentsWithDataOfUnknownLength) {
  const ScratchFolder folder;
  for (std::int64_t job = 1; job <= 3; ++job) {
    Engine engine(world());
    engine.attach(Checkpoint(folder.path(), {.every = 1}));
    EXPECT_EQ(engine.run(std::forward_list{1, 2}, [](int) {}, {.epochs = 3, .epochs_per_job = 1}).step,
              2 * job);
  }
}

TEST(Engine, FinishesARunWhoseLimitIsLoweredToWhereItStands) {
  const ScratchFolder folder;
  const auto finishes = [&](const RunOptions& options) {
    Engine engine(world());
    engine.attach(Checkpoint(folder.path()));
    int count = 0;
    engine.on(Event::Finishing, [&] { ++count; });
    engine.run(std::vector{1}, [](int) {}, options);
    return count;
  };
  EXPECT_EQ(finishes({.epochs = 3, .epochs_per_job = 1}), 0);
  EXPECT_EQ(finishes({.epochs = 1}), 1);
  EXPECT_EQ(finishes({.epochs = 2}), 1);
  EXPECT_EQ(finishes({.epochs = 2}), 0);
}

TEST(Engine, RefusesWhatWouldNotSurviveAResume) {
  Engine engine(world());
  const auto save = engine.parts().at("engine").save;
  engine.on(Event::EpochCompleted, [&] { EXPECT_THAT(save, throws<Error>("save at Event::Settled")); });
  engine.on(Event::Settled, [&] {
    EXPECT_NO_THROW(save());
    EXPECT_THAT([&] { engine.stop("now"); }, throws<Error>("too late"));
    EXPECT_THAT([&] { engine.record("a", 1); }, throws<Error>("too late"));
  });
  EXPECT_EQ(engine.run(std::vector{1, 2}, [](int) {}).outcome, Outcome::Done);
}

TEST(Engine, RefusesDataOfDifferentLengthsOnTheRanks) {
  const std::size_t length = world().rank() == 0 ? 1 : 2;
  for (const auto& run :
       std::vector<std::function<void()>>{[&] { story_of(std::string(length, 'a'), {}); },
                                          [&] { story_of(std::forward_list<char>(length), {}); }}) {
    if (world().size() == 1) {
      EXPECT_NO_THROW(run());
    } else {
      EXPECT_THAT(run, throws<InputError>("more batches on some ranks"));
    }
  }
}

}  // namespace
}  // namespace muster
