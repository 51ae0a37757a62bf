#include <csignal>

#include "scripted.h"

namespace muster::launcher {
namespace {

using namespace std::chrono_literals;
using cluster::RankEnded;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using SupervisorStartTest = Scripted;

/// Ranks 0 and 1 are running there.
class SupervisorTest : public SupervisorStartTest {
 protected:
  void SetUp() override { start_ranks(); }
};

TEST_F(SupervisorStartTest, ConnectsOnlySoManyAtOnceAndHearsOfAllTrouble) {
  supervisor = Supervisor(hosts(2), {.concurrent_starts = 1});
  EXPECT_THAT(handle(event::Launched{}), ElementsAre("a: spawn"));
  EXPECT_THAT(handle(event::AgentLost{{0, "is down"}}), ElementsAre("b: spawn"));
  EXPECT_THAT(wait(kAnswerTime),
              ElementsAre("b: dismiss", "prepare without a: is down without b: did not answer within 60 s"));
  EXPECT_THAT(handle(event::Refused{{"one", "two"}, 69}), ElementsAre("one", "two", "flush"));
  EXPECT_EQ(exit(), "exit 69");
}

TEST_F(SupervisorStartTest, DoesNotMissAHostWithoutRanks) {
  launch();
  EXPECT_THAT(handle(event::Prepared{{0, 2}, 1}), ElementsAre("b: reserve"));
  EXPECT_THAT(handle(event::AgentLost{{0, "died"}}), IsEmpty());
  EXPECT_THAT(hear(1, cluster::PortReserved{0, 5000}), ElementsAre("b: start"));
}

TEST_F(SupervisorStartTest, TheTimeLimitSpansRestartsAndLeavesTheGrace) {
  supervisor = Supervisor(hosts(2), {.max_restarts = 1, .grace = 20s, .timeout = 100s});
  start_ranks();
  now += 70s;
  crash(0);
  hear(0, cluster::PortReserved{1, 5000});
  EXPECT_THAT(wait(30s), ElementsAre(HasSubstr("time limit of 100 s"), "a: stop SIGTERM", "b: stop SIGTERM"));
  EXPECT_THAT(wait(20s), testing::Contains("a: kill"));
  all_gone();
  EXPECT_EQ(exit(), "exit 110");
}

TEST_F(SupervisorTest, BlamesAnExitThatIsHeardOfAfterTheAbortItCaused) {
  EXPECT_THAT(hear(0, cluster::MpiAborted{0, 14}), IsEmpty());
  hear(1, RankEnded{1, 0, 0, cluster::MpiState::Started});
  EXPECT_THAT(all_gone().at(0), HasSubstr("rank 1 on b exited without MPI_Finalize"));
}

TEST_F(SupervisorTest, ARankThatLeftBeforeTheOthersJoinedMpiFailsTheJob) {
  EXPECT_THAT(hear(1, RankEnded{1}), IsEmpty());
  hear(0, cluster::MpiStarted{});
  EXPECT_THAT(wait(kSettleTime), testing::Contains("a: abandon"));
  EXPECT_THAT(all_gone().at(0), HasSubstr("rank 1 on b exited without the MPI_Init"));
}

TEST_F(SupervisorTest, SucceedsInSilenceAndWaitsForTheReader) {
  hear(0, RankEnded{0});
  hear(1, RankEnded{1});
  EXPECT_THAT(all_gone(), ElementsAre("flush"));
  EXPECT_EQ(supervisor.deadline(), std::nullopt);
  EXPECT_EQ(exit(), "exit 0");
}

TEST_F(SupervisorTest, LostOutputIsNoSuccess) {
  all_gone();
  EXPECT_THAT(handle(event::OutputFlushed{false}), ElementsAre("exit 74"));
}

TEST_F(SupervisorTest, ACrashEndsTheOthersAndRestartsOnceAllAreGone) {
  EXPECT_THAT(hear(1, RankEnded{1, 0, SIGKILL}), ElementsAre("a: abandon", "b: abandon"));
  EXPECT_THAT(hear(1, cluster::Idle{}), IsEmpty());
  EXPECT_THAT(wait(kTerminateTime), ElementsAre("a: kill"));
  EXPECT_THAT(hear(0, RankEnded{0, 0, SIGKILL}), IsEmpty());
  EXPECT_THAT(hear(0, cluster::Idle{}),
              ElementsAre("rank 1 on b was killed by SIGKILL; restarting (1 of 3)", "a: reserve"));
}

TEST_F(SupervisorTest, BacksOffAndGivesUp) {
  crash(0);
  EXPECT_THAT(crash(1), ElementsAre(HasSubstr("restarting (2 of 3) in 0.5 s")));
  EXPECT_THAT(wait(500ms), ElementsAre("a: reserve"));
  EXPECT_THAT(crash(2), ElementsAre(HasSubstr("restarting (3 of 3) in 1 s")));
  wait(1s);
  EXPECT_THAT(crash(3),
              ElementsAre("rank 1 on b was killed by SIGSEGV; giving up after 3 restarts", "flush"));
  EXPECT_EQ(exit(), "exit 139");
}

TEST_F(SupervisorTest, RestartsAtOnceAfterALongRun) {
  crash(0);
  now += 1h;
  EXPECT_THAT(crash(1), ElementsAre(testing::EndsWith("restarting (2 of 3)"), "a: reserve"));
}

TEST_F(SupervisorTest, BlamesACrashThatIsHeardOfAfterItsVictim) {
  EXPECT_THAT(hear(0, RankEnded{0, 0, SIGABRT}), IsEmpty());
  hear(1, RankEnded{1, 0, SIGKILL});
  EXPECT_THAT(all_gone().at(0), HasSubstr("rank 1 on b was killed by SIGKILL"));
}

TEST_F(SupervisorTest, DoesNotBlameARankThatItEnded) {
  hear(0, RankEnded{0, 3});
  EXPECT_THAT(wait(kSettleTime), ElementsAre("a: abandon", "b: abandon"));
  hear(1, RankEnded{1, 0, SIGSEGV});
  EXPECT_THAT(all_gone().at(0), HasSubstr("rank 0 on a exited with status 3"));
}

TEST_F(SupervisorTest, DoesNotRestartAfterBadInput) {
  hear(1, RankEnded{1, 1});
  hear(0, RankEnded{0, 64});
  EXPECT_THAT(all_gone(),
              ElementsAre("rank 0 on a exited with status 64 (bad input); a restart cannot help", "flush"));
  EXPECT_EQ(exit(), "exit 64");
}

TEST_F(SupervisorTest, ReplacesALostAgent) {
  EXPECT_THAT(handle(event::AgentLost{{1, "died"}}), ElementsAre("a: abandon"));
  EXPECT_THAT(hear(0, cluster::Idle{}), ElementsAre("the agent on b died; restarting (1 of 3)", "b: spawn"));
  EXPECT_THAT(
      wait(kAnswerTime),
      ElementsAre("b: dismiss", "the agent on b did not answer within 60 s; restarting (2 of 3) in 0.5 s"));
  EXPECT_THAT(wait(500ms), ElementsAre("b: spawn"));
  EXPECT_THAT(hear(1, cluster::Ready{}), ElementsAre("a: reserve"));
}

TEST_F(SupervisorTest, DoesNotRestartBesideProcessesThatWillNotDie) {
  hear(0, RankEnded{0, 0, SIGSEGV});
  hear(0, cluster::Idle{});
  wait(kTerminateTime);
  wait(kKillTime + Policy().host_timeout);
  EXPECT_THAT(hear(1, cluster::Idle{}), IsEmpty());
  EXPECT_EQ(exit(), "exit 139");
}

TEST_F(SupervisorTest, ARankThatFailsDoesNotShortenTheGrace) {
  EXPECT_THAT(handle(event::Signalled{SIGTERM}),
              ElementsAre("got SIGTERM; the ranks have 20 s to end", "a: stop SIGTERM", "b: stop SIGTERM"));
  EXPECT_THAT(hear(0, RankEnded{0, 0, SIGSEGV}), IsEmpty());
  EXPECT_THAT(handle(event::Signalled{SIGTERM}), IsEmpty());
  EXPECT_THAT(wait(20s), testing::Contains("b: kill"));
  EXPECT_THAT(all_gone(), ElementsAre("rank 0 on a was killed by SIGSEGV", "flush"));
  EXPECT_THAT(wait(kHurriedTime), ElementsAre("exit 143"));
}

TEST_F(SupervisorTest, ACancellationThatReachesARankFirstStillLeavesTheGrace) {
  EXPECT_THAT(hear(1, RankEnded{1, 0, SIGTERM}), IsEmpty());
  EXPECT_THAT(hear(1, cluster::Cancelled{}),
              ElementsAre(HasSubstr("20 s to end"), "a: stop SIGTERM", "b: stop SIGTERM"));
  EXPECT_THAT(hear(0, cluster::Cancelled{}), IsEmpty());
  EXPECT_EQ(supervisor.deadline(), now + 20s);
  EXPECT_THAT(all_gone(), ElementsAre("flush"));
  EXPECT_EQ(exit(), "exit 143");
}

TEST_F(SupervisorTest, ACancelledJobIsNoSuccessEvenIfItsRanksWereQuicker) {
  all_gone();
  hear(0, cluster::Cancelled{});
  EXPECT_EQ(exit(), "exit 143");
}

TEST_F(SupervisorTest, WhatHoldsTheOutputOfAFinishedJobGetsTheGrace) {
  hear(0, RankEnded{0});
  hear(1, RankEnded{1});
  hear(0, cluster::Idle{});
  EXPECT_THAT(wait(kSettleTime), ElementsAre("b: finish"));
  EXPECT_THAT(wait(kTerminateTime), ElementsAre(HasSubstr("waiting for up to 20 s")));
  EXPECT_THAT(wait(20s), ElementsAre("killing what is left of the job", "b: kill"));
  all_gone();
  EXPECT_EQ(exit(), "exit 0");
}

TEST_F(SupervisorStartTest, SaysSoWhenNoRankCanTakeASignal) {
  launch();
  EXPECT_THAT(handle(event::Signalled{SIGUSR1}),
              ElementsAre("got SIGUSR1, but no rank is running to take it"));
}

TEST_F(SupervisorTest, ASignalDuringBackOffEndsTheJob) {
  crash(0);
  crash(1);
  EXPECT_THAT(handle(event::Signalled{SIGINT}), ElementsAre("got SIGINT; stopping", "flush"));
  EXPECT_EQ(exit(), "exit 130");
}

TEST_F(SupervisorTest, PassesUserSignalsOnAndGoesOn) {
  EXPECT_THAT(handle(event::Signalled{SIGUSR1}), ElementsAre("a: SIGUSR1", "b: SIGUSR1"));
  EXPECT_EQ(supervisor.deadline(), std::nullopt);
}

}  // namespace
}  // namespace muster::launcher
