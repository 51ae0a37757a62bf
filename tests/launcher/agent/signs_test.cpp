#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include <gmock/gmock.h>

#include "os/process_tree.h"
#include "os/tcp.h"
#include "tests/launcher/agent/driven_agent.h"

namespace muster::launcher {
namespace {

using namespace cluster;
using namespace std::chrono_literals;

TEST(Pulses, ComeWhileIdleAndEachWaitsForItsAnswer) {
  DrivenAgent agent("true");
  agent.await([&] { return agent.pulses.size() >= 3; });
  agent.answers_pulses = false;
  const std::size_t answered = agent.pulses.size();
  agent.await([&] { return agent.pulses.size() > answered; });
  agent.wait_for(100ms);
  EXPECT_EQ(agent.pulses.size(), answered + 1);
}

TEST(Pulses, GoOnDuringAProbe) {
  DrivenAgent agent("true");
  os::FileDescriptor silent_beacon = os::bind_tcp(os::kLoopback, 0);
  ASSERT_EQ(::listen(silent_beacon.get(), 1), 0);
  agent.send(Probe{{os::kLoopback}, os::port_of(silent_beacon.get()), "token"});
  agent.await([&, before = agent.pulses.size()] { return agent.pulses.size() > before + 5; });
  EXPECT_TRUE(agent.inbox.empty());
  silent_beacon.reset();
  EXPECT_THAT(agent.next<Probed>().sources, testing::ElementsAre(""));
}

TEST(Signs, TellAStuckRankFromOneThatWaitsAndOneThatWorks) {
  DrivenAgent agent("exec rank_probe own=2 wait=3 steps=4 0:hang 1:wait-for-others steps");
  agent.send(DrivenAgent::orders(3));
  const auto signs = agent.await_signs([](const auto& ranks) {
    return ranks[0].step == 5 && ranks[1].step == 5 && ranks[0].quiet > 300ms && ranks[1].quiet > 300ms &&
           ranks[2].step > 5 && ranks[2].quiet < 100ms;
  });
  const RankSigns& stuck = signs[0];
  EXPECT_EQ(stuck.reporting, Reporting::Runtime);
  EXPECT_EQ(stuck.phase, Phase::Training);
  EXPECT_EQ(std::tie(stuck.waiting, stuck.collectives, stuck.steps_done, stuck.own, stuck.training),
            std::tuple(false, 4, 4, 8ms, 20ms));
  EXPECT_EQ(std::tie(signs[1].rank, signs[1].waiting, signs[1].collectives), std::tuple(1, true, 5));
}

TEST(Signs, ShowAStoppedDescendantWhichDelaysNoRestart) {
  DrivenAgent agent("trap '' TERM; setsid -w env -i \"$(command -v rank_probe)\" touch=ready hang; true");
  agent.send(DrivenAgent::orders(1));
  const pid_t program = agent.await_process("ready");
  ::kill(program, SIGSTOP);
  EXPECT_EQ(agent.await_signs([](const auto& ranks) { return ranks[0].frozen > 100ms; })[0].reporting,
            Reporting::None);
  ::kill(program, SIGCONT);
  agent.await_signs([](const auto& ranks) { return ranks[0].frozen == 0ms; });
  ::kill(program, SIGSTOP);
  agent.await_stop_of(program);
  agent.send(Stop{.signal = SIGTERM, .abandon = true});
  agent.next<Idle>();
  EXPECT_FALSE(os::is_alive(program));
}

TEST(Signs, ShowAMissingPulseButExcuseADebuggerAndASlowExit) {
  DrivenAgent agent("exec rank_probe touch=ready{rank} 2:end-main-thread hang");
  agent.send(DrivenAgent::orders(3));
  agent.await([exiting = agent.await_process("ready2")] { return !os::is_alive(exiting); });
  const auto halt = [](pid_t thread) {
    ASSERT_EQ(::ptrace(PTRACE_SEIZE, thread, 0, 0), 0);
    ASSERT_EQ(::ptrace(PTRACE_INTERRUPT, thread, 0, 0), 0);
    ASSERT_EQ(::waitpid(thread, nullptr, __WALL), thread);
  };
  // Of rank 0 only the pulse stops, which the state of its process does not show.
  for (const std::string rank : {"2", "1", "0"}) {
    const std::string pid = std::to_string(agent.await_process("ready" + rank));
    for (const auto& thread : std::filesystem::directory_iterator("/proc/" + pid + "/task")) {
      if (rank == "1" || thread.path().filename() != pid) halt(std::stoi(thread.path().filename()));
    }
  }
  const auto signs = agent.await_signs([](const auto& ranks) { return ranks[0].frozen > 1200ms; });
  EXPECT_EQ(std::tie(signs[1].quiet, signs[1].frozen), std::tuple(0ms, 0ms));
  EXPECT_EQ(std::tie(signs.at(2).reporting, signs.at(2).frozen), std::tuple(Reporting::Runtime, 0ms));
}

TEST(Signs, AreNotThoseOfAForkedCopy) {
  DrivenAgent agent("exec rank_probe steps=2 fork=steps hang");
  agent.send(DrivenAgent::orders(1));
  const auto signs =
      agent.await_signs([](const auto& ranks) { return ranks[0].step > 2 && ranks[0].quiet > 300ms; });
  EXPECT_EQ(std::tie(signs[0].reporting, signs[0].step), std::tuple(Reporting::Runtime, 3));
}

TEST(Signs, ExcuseARankWhoseOutputWaits) {
  DrivenAgent agent("exec rank_probe 0:flood hang");
  agent.takes_output = false;
  agent.send(DrivenAgent::orders(2));
  agent.await([&] { return !agent.out.empty(); });
  agent.await_signs([](const auto& ranks) { return ranks[1].quiet > ranks[0].quiet + 500ms; });
  agent.await_signs([](const auto& ranks) { return ranks[1].quiet > 700ms && ranks[0].quiet < 200ms; });
}

TEST(Backtraces, ComeFromTheMainThreadOfAFrozenRankBeforeTheAnswer) {
  DrivenAgent agent(
      "[ $RANK = 0 ] && exec rank_probe touch=ready0 steps; rank_probe touch=ready1 steps; true");
  agent.send(DrivenAgent::orders(2));
  for (const int rank : {0, 1}) {
    const pid_t program = agent.await_process("ready" + std::to_string(rank));
    ::kill(program, SIGSTOP);
    agent.await_stop_of(program);
    agent.send(ShowBacktrace{rank});
    agent.next<BacktraceShown>();
    // Below a wrapper, an older kernel chooses the thread.
    EXPECT_THAT(std::exchange(agent.err, ""),
                testing::StartsWith(rank == 0 ? "backtrace of rank 0 on the main" : "backtrace of rank 1"));
  }
}

TEST(Backtraces, AreNotAskedOfARankThatWouldDieOfIt) {
  DrivenAgent agent("exec rank_probe no-backtrace touch=ready await=go");
  agent.send(ShowBacktrace{0});
  agent.next<BacktraceShown>();
  agent.send(DrivenAgent::orders(1));
  agent.await_process("ready");
  for (const int rank : {0, 7}) {
    agent.send(ShowBacktrace{rank});
    agent.next<BacktraceShown>();
  }
  agent.folder().write("go", "");
  EXPECT_EQ(agent.next<RankEnded>().signal, 0);
}

TEST(Heartbeats, CountFromTheFirstTouchAndAreEachRanksOwn) {
  DrivenAgent agent(
      "F=$MUSTER_HEARTBEAT_FILE; while [ $RANK != 3 ]; do case $RANK in "
      "0) touch $F;; 1) echo >>$F;; 2) echo >$F.new; mv $F.new $F;; esac; sleep 0.05; done; sleep 100");
  agent.send(DrivenAgent::orders(4));
  for (const int rank : {0, 1, 2}) {
    const auto signs = agent.await_signs([&](const auto& ranks) {
      return ranks[rank].reporting == Reporting::File && ranks[rank].quiet < 100ms && ranks[3].quiet > 400ms;
    });
    EXPECT_EQ(signs[3].reporting, Reporting::None);
  }
}

TEST(Heartbeats, LeaveNothingBehind) {
  for (const std::string end : {"hang up", "keeper", "worker"}) {
    DrivenAgent agent("touch $MUSTER_HEARTBEAT_FILE $MUSTER_HEARTBEAT_FILE.too; sleep 100");
    agent.send(DrivenAgent::orders(1));
    agent.await_signs([](const auto& ranks) { return ranks[0].reporting == Reporting::File; });
    EXPECT_FALSE(std::filesystem::is_empty(agent.folder() / "tmp"));
    end == "hang up" ? agent.hang_up()
                     : void(::kill(end == "keeper" ? agent.keeper() : DrivenAgent::worker(), SIGKILL));
    agent.await_end();
    EXPECT_TRUE(std::filesystem::is_empty(agent.folder() / "tmp")) << end;
  }
}

TEST(Heartbeats, AreOnNoFileSystemThatMayBeAServers) {
  if (may_not_run("unshare -rm true")) GTEST_SKIP() << "no privilege to mount";
  DrivenAgent agent(
      "stat -f -c %T $(dirname $MUSTER_HEARTBEAT_FILE)",
      {.wrapper = {"unshare", "-rm", "sh", "-c", "mount -t ramfs odd $TMPDIR && exec \"$@\"", "-"}});
  agent.send(DrivenAgent::orders(1));
  EXPECT_EQ(agent.next<RankEnded>().code, 0);
  agent.next<Idle>();
  EXPECT_NE(agent.out, "ramfs\n");
  agent.hang_up();
  agent.await_end();
}

TEST(Heartbeats, NeedNoRoomOnDisk) {
  if (may_not_run("unshare -rm true")) GTEST_SKIP() << "no privilege to mount";
  const std::string spoil = "mount -t tmpfs -o size=4k full $TMPDIR && echo >$TMPDIR/a && " +
                            std::string("for F in /tmp /dev/shm; do mount --rbind -o ro $F $F || exit; done");
  DrivenAgent agent(
      "touch $MUSTER_HEARTBEAT_FILE && echo >$MUSTER_HEARTBEAT_FILE && echo $MUSTER_HEARTBEAT_FILE",
      {.wrapper = {"unshare", "-rm", "sh", "-c", spoil + " && exec \"$@\"", "-"}});
  agent.send(DrivenAgent::orders(1));
  agent.next<Idle>();
  EXPECT_EQ(agent.out, "/dev/null\n");
}

}  // namespace
}  // namespace muster::launcher
