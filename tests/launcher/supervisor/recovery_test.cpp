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

class Recovery : public Scripted {
 protected:
  void start(const Policy& policy, int count = 2, int spares = 0) {
    supervisor = Supervisor(hosts(count, spares), policy);
    start_ranks();
  }

  /// Ticks, with pulses from the `living`, until something happens or the time is up.
  Lines pass(std::chrono::seconds time, const std::vector<std::size_t>& living) {
    for (const Time end = now + time; now < end;) {
      for (const std::size_t host : living) hear(host, cluster::Pulse{});
      now += 1s;
      if (Lines lines = handle(event::Tick{}); !lines.empty()) return lines;
    }
    return {};
  }

  void discover(int least) {
    supervisor = Supervisor({}, {.max_restarts = 1, .min_ranks = least, .discovers = true});
    ASSERT_THAT(handle(event::Launched{}), IsEmpty());
    ASSERT_THAT(handle(event::Listed{hosts(3), {1, 1, 0}}), ElementsAre("a: b: spawn"));
    hear(0, cluster::Ready{});
    hear(1, cluster::Ready{});
    handle(event::Prepared{{1, 1, 0}, 0, /*full=*/false});
    ASSERT_THAT(hear(0, cluster::PortReserved{0, 5000}), ElementsAre("a: start", "b: start"));
  }
};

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

TEST_F(Recovery, GoesOnWithoutASilentHostAndCallsItAgainLater) {
  start({.max_restarts = 3, .min_ranks = 1});
  pass(61s, {0});
  EXPECT_THAT(hear(0, cluster::Idle{}), Contains("a: prepare without b: has been silent for 60 s"));
  EXPECT_THAT(handle(event::Prepared{{1, 0}, 0, false}), ElementsAre("a: reserve"));
  EXPECT_THAT(hear(0, cluster::PortReserved{1, 5000}), ElementsAre("a: start"));
  EXPECT_THAT(pass(10s, {0}), ElementsAre("b: spawn"));
  hear(1, cluster::Ready{});
  EXPECT_THAT(pass(100s, {0, 1}), IsEmpty());
  hear(0, RankEnded{0, 0, SIGSEGV});
  hear(0, cluster::Idle{});
  EXPECT_THAT(wait(500ms), ElementsAre("a: b: prepare"));
}

TEST_F(Recovery, ASpareStepsInOnceTheLostHostsLeaseIsOut) {
  start({.max_restarts = 3, .min_ranks = 2}, 3, 1);
  handle(event::AgentLost{{1, "was lost"}});
  EXPECT_THAT(hear(0, cluster::Idle{}), Contains("b: spawn"));
  EXPECT_THAT(handle(event::AgentLost{{1, "is down"}}), ElementsAre("c: spawn"));
  EXPECT_THAT(hear(2, cluster::Ready{}), ElementsAre("a: c: prepare without b: is down"));
  EXPECT_THAT(handle(event::Prepared{{1, 0, 1}, 0}), ElementsAre(HasSubstr("waiting for 60 s")));
  EXPECT_THAT(wait(60s), ElementsAre("a: reserve"));
}

TEST_F(Recovery, AHostThatKeepsFailingIsSetAsideUnlessItIsNeeded) {
  start({.max_restarts = 9, .min_ranks = 2});
  crash(0);
  now += 61min;
  EXPECT_THAT(crash(1), testing::Not(Contains(HasSubstr("set aside"))));
  EXPECT_THAT(crash(2), Contains(HasSubstr("b keeps failing, so it is set aside for 60 min")));
  EXPECT_THAT(wait(500ms), ElementsAre("a: prepare"));
  EXPECT_THAT(handle(event::Refused{{"too few"}, 64, true}), ElementsAre("a: b: prepare"));
}

TEST_F(Recovery, AHostThatIsLeftOutDismissesItsStandbys) {
  start({.max_restarts = 9, .standby = true, .min_ranks = 1});
  crash(0);
  crash(1);
  wait(500ms);
  handle(event::Prepared{{1, 0}, 0});
  EXPECT_THAT(hear(0, cluster::PortReserved{2, 5000}), ElementsAre("a: start", "b: finish"));
}

TEST_F(Recovery, AnElasticJobLeavesProcessesThatWillNotDieBehind) {
  start({.max_restarts = 3, .min_ranks = 1});
  hear(1, RankEnded{1, 0, SIGSEGV});
  hear(0, cluster::Idle{});
  wait(kTerminateTime);
  EXPECT_THAT(wait(kKillTime + 60s), ElementsAre("b: dismiss", HasSubstr("restarting"), "a: prepare"));
}

TEST_F(Recovery, GrowsOnceTheNewHostHasAnsweredAndUsesNoRestart) {
  discover(1);
  handle(event::Listed{{}, {1, 1, 1}});
  EXPECT_THAT(pass(1s, {0, 1}), ElementsAre("c: spawn"));
  EXPECT_THAT(pass(5s, {0, 1}), IsEmpty());
  hear(2, cluster::Ready{});
  EXPECT_THAT(pass(1s, {0, 1}),
              ElementsAre(HasSubstr("new slots on c"), "a: stop SIGTERM", "b: stop SIGTERM"));
  hear(0, RankEnded{0, 75});
  hear(1, RankEnded{1, 1});
  EXPECT_THAT(all_gone(), ElementsAre("a: b: c: prepare"));
  handle(event::Prepared{{1, 1, 0}, 0});
  EXPECT_THAT(crash(1), Contains(EndsWith("restarting (1 of 1)")));
}

TEST_F(Recovery, ANewHostThatLacksTheProgramDisturbsNothing) {
  discover(1);
  handle(event::Listed{{}, {1, 1, 1}});
  pass(1s, {0, 1});
  EXPECT_THAT(hear(2, cluster::Ready{.obstacles = {{{127, "no program"}}}}), ElementsAre("c: dismiss"));
  EXPECT_THAT(pass(3s, {0, 1}), IsEmpty());
}

TEST_F(Recovery, WaitsForHostsOnlySoLong) {
  discover(2);
  handle(event::Listed{{}, {1, 0, 0}});
  EXPECT_THAT(pass(1s, {0, 1}), Contains(HasSubstr("slots on b are no longer listed")));
  all_gone();
  handle(event::Refused{{"too few"}, 64, true});
  EXPECT_THAT(handle(event::Refused{{"too few"}, 64, true}),
              ElementsAre("too few; waiting for up to 10 min"));
  EXPECT_THAT(wait(kShortageTime), Contains(HasSubstr("too few hosts for 10 min")));
  EXPECT_EQ(exit(), "exit 69");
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
