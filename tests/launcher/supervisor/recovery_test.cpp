#include <csignal>

#include "launcher/supervisor/summary.h"
#include "scripted.h"

namespace muster::launcher {
namespace {

using namespace std::chrono_literals;
using cluster::Checkpointed;
using cluster::RankEnded;
using testing::Contains;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;

cluster::RankSigns at_step(int rank, std::int64_t step) {
  return {.rank = rank,
          .reporting = cluster::Reporting::Runtime,
          .step = step,
          .phase = cluster::Phase::Training};
}

using Recovery = Scripted;

TEST_F(Recovery, ASilentHostIsLostAfterTheTimeoutAndNotBefore) {
  start({.max_restarts = 1});
  EXPECT_THAT(pass(60s, {0}), IsEmpty());
  EXPECT_THAT(pass(1s, {0}), ElementsAre("b: dismiss", "a: abandon"));
  EXPECT_THAT(hear(0, cluster::Idle{}),
              ElementsAre("the agent on b has been silent for 60 s; restarting (1 of 1)", "b: spawn"));
}

TEST_F(Recovery, ItsOwnStallCountsAgainstNoHost) {
  start({});
  now += 1h;
  EXPECT_THAT(pass(10s, {}), IsEmpty());
}

TEST_F(Recovery, TheSilentHostTakesTheBlameFromARankThatMissedIt) {
  start({});
  pass(10s, {0});
  hear(0, RankEnded{0, 1});
  hear(0, cluster::Idle{});
  EXPECT_THAT(pass(60s, {0}), Contains("the agent on b has been silent for 60 s"));
}

TEST_F(Recovery, NothingStartsBesideAHostThatFellSilentWithoutALease) {
  start({.max_restarts = 3, .min_ranks = 1});
  EXPECT_THAT(handle(event::Signalled{SIGTSTP}), ElementsAre("a: hold", "b: hold", "pause"));
  now += 1h;
  handle(event::Resumed{});
  hear(1, cluster::Pulse{});  // which it sent an hour ago
  pass(61s, {0});
  EXPECT_THAT(hear(0, cluster::Idle{}), ElementsAre(HasSubstr("may still be running"), "flush"));
}

TEST_F(Recovery, ThreeAttemptsWithoutANewerCheckpointEndTheJob) {
  start({.max_restarts = 100});
  hear(0, Checkpointed{"run", 10, true});
  crash(0);
  for (const int attempt : {1, 2}) {
    hear(0, cluster::PortReserved{attempt, 5000});
    hear(0, Checkpointed{"run", 5, false});  // the newest was damaged
    hear(0, Checkpointed{"run", 10, true});
    crash(attempt);
    wait(attempt * 500ms);
  }
  EXPECT_THAT(crash(3),
              ElementsAre(EndsWith("giving up after 3 attempts without a newer checkpoint"), "flush"));
  EXPECT_EQ(exit(), "exit 70");
}

TEST_F(Recovery, ANewerCheckpointMakesTheNextRestartImmediate) {
  start({.max_restarts = 100});
  for (int attempt = 0; attempt < 5; ++attempt) {
    hear(0, cluster::PortReserved{attempt, 5000});
    hear(0, Checkpointed{"run", attempt, true});
    EXPECT_THAT(crash(attempt), Contains("a: reserve"));
  }
}

TEST_F(Recovery, TheOthersGetTheGraceWhenARankIsPreempted) {
  start({.max_restarts = 3, .grace = 20s, .requeue = true, .under_slurm = true});
  EXPECT_THAT(hear(1, RankEnded{1, 75}), IsEmpty());
  EXPECT_THAT(wait(20s), ElementsAre("a: abandon", "b: abandon"));
  EXPECT_THAT(all_gone(),
              ElementsAre("the job has been preempted: rank 1 on b exited with status 75", "flush"));
  EXPECT_EQ(exit(), "exit 75, requeue 0");
}

TEST_F(Recovery, AProgramThatTheWarningEndsIsPreemptedWhateverItsPeersSay) {
  start({.max_restarts = 3});
  handle(event::Signalled{SIGUSR1});
  hear(0, RankEnded{0, 1});
  hear(1, RankEnded{1, 0, SIGUSR1});
  all_gone();
  EXPECT_EQ(exit(), "exit 75");
}

TEST_F(Recovery, AWarningBetweenAttemptsIsNotLost) {
  start({.max_restarts = 3, .requeue = true, .under_slurm = true});
  hear(1, RankEnded{1, 0, SIGSEGV});
  hear(0, cluster::Warned{});
  EXPECT_THAT(all_gone(), ElementsAre(EndsWith("SIGSEGV"), HasSubstr("between two attempts"), "flush"));
  EXPECT_EQ(exit(), "exit 75, requeue " + std::to_string(SIGUSR1));
}

TEST_F(Recovery, NorIsOneThatTheRuntimeCrashesOn) {
  start({.max_restarts = 3, .under_slurm = true});
  hear(0, cluster::Checkpointed{"run", 10, true});
  hear(0, cluster::Warned{});
  hear(1, RankEnded{1, 0, SIGSEGV});
  all_gone();
  EXPECT_EQ(exit(), "exit 75");
}

TEST_F(Recovery, SavingAfterAFailureIsNoPreemption) {
  start({.max_restarts = 3});
  hear(1, RankEnded{1, 0, SIGSEGV});
  hear(0, RankEnded{0, 75});
  EXPECT_THAT(all_gone(), Contains(EndsWith("restarting (1 of 3)")));
}

TEST_F(Recovery, CtrlCIsNoPreemption) {
  start({.requeue = true, .under_slurm = true});
  handle(event::Signalled{SIGINT});
  hear(0, RankEnded{0, 75});
  all_gone();
  EXPECT_EQ(exit(), "exit 130");
}

TEST_F(Recovery, TheLastLinesGiveCausesAndTheShareOfTraining) {
  start({.max_restarts = 1});
  hear(0, Checkpointed{"run", 80, true});
  cluster::RankSigns signs = at_step(1, 101);
  signs.steps_done = 100;
  signs.training = 50s;
  now += 60s;
  hear(1, RankEnded{.rank = 1, .signal = SIGSEGV, .last = signs});
  all_gone();
  hear(0, cluster::PortReserved{1, 5000});
  hear(0, Checkpointed{"run", 80, false});
  signs.steps_done = 70;
  signs.training = 35s;
  now += 40s;
  hear(1, RankEnded{.rank = 1, .last = signs});
  all_gone();
  EXPECT_THAT(
      last_lines(supervisor.ledger()),
      ElementsAre("attempt 1 (60 s, 2 ranks, 100 steps) failed: rank 1 on b was killed by SIGSEGV at step "
                  "101, while training",
                  "attempt 2 (40 s, 2 ranks, 70 steps) succeeded",
                  "75% of 100 s was spent training, besides 10 s on steps that no checkpoint kept"));
}

TEST_F(Recovery, AHangIsJudgedOnlyWhileNothingElseHoldsTheRanksUp) {
  start({.hang_timeout = 20s, .host_timeout = 0s});
  cluster::RankSigns stuck = at_step(1, 7);
  stuck.quiet = 30s;
  hear(1, cluster::Pulse{{stuck}});
  EXPECT_THAT(handle(event::Tick{.output_is_backed_up = true}), IsEmpty());
  EXPECT_THAT(pass(19s, {0, 1}), IsEmpty());
  EXPECT_THAT(pass(1s, {0, 1}), ElementsAre("b: backtrace 1"));
  EXPECT_THAT(hear(1, cluster::BacktraceShown{}), ElementsAre("a: abandon", "b: abandon"));
  EXPECT_THAT(all_gone().at(0), "rank 1 on b has been stuck for 30 s at step 7, while training");
  EXPECT_EQ(exit(), "exit 124");
}

TEST_F(Recovery, AFrozenProgramThatNeverReportsIsLeftAloneUnlessTheUserAsks) {
  for (const bool asks : {false, true}) {
    start({.hang_timeout_is_users = asks});
    hear(1, cluster::Pulse{{{.rank = 1, .frozen = 1h}}});
    EXPECT_EQ(pass(1s, {0, 1}).empty(), !asks);
  }
}

}  // namespace
}  // namespace muster::launcher
