#include "launcher/agent/lease.h"

#include <csignal>

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "cluster/backstop.h"
#include "os/process_tree.h"
#include "tests/launcher/agent/driven_agent.h"

namespace muster::launcher {
namespace {

using namespace cluster;
using namespace std::chrono_literals;
using testing::HasSubstr;

RC_GTEST_PROP(Lease, NeverLetsRanksRunPastItsEndHoweverTheAgentStalls, ()) {
  const Lease lease(10s, {100s, 0s});
  for (Moment now{100s, 0s}; now.awake < 11s; now.awake += 100ms) {
    const Lease::State state = lease.state(now);
    RC_ASSERT((state == Lease::State::Valid) == (now.since_boot < 110s));
    RC_ASSERT((state == Lease::State::Over) == (now.awake >= 10s));
    if (state == Lease::State::Valid) RC_ASSERT(lease.backstop(now) < 111s);
    if (state != Lease::State::Over) RC_ASSERT(lease.backstop(now) > now.since_boot);
    now.since_boot += 100ms + *rc::gen::weightedElement<int>({{50, 0}, {1, 3}}) * 1s;
  }
}

TEST(Backstop, GivesOneReprieveAfterAStallOfItsOwn) {
  Backstop awake(9900ms);
  EXPECT_FALSE(awake.is_due(10s, 9950ms));
  EXPECT_TRUE(awake.is_due(10s, 10s));
  EXPECT_FALSE(awake.is_due(0s, 10s));

  Backstop stopped(1s);
  EXPECT_FALSE(stopped.is_due(10s, 60s));
  EXPECT_FALSE(stopped.is_due(10s, 61s));
  EXPECT_TRUE(stopped.is_due(10s, 62s));
}

TEST(Lease, IsHeldAndThenRunsOut) {
  DrivenAgent agent("setsid sleep 100 & rank_probe touch=ready steps", {.lease = 200ms});
  agent.send(DrivenAgent::orders(1));
  const pid_t program = agent.await_process("ready");
  agent.wait_for(700ms);
  EXPECT_TRUE(os::is_alive(program));
  agent.begin_lease();
  agent.await_end();
  EXPECT_THAT(text_of(agent.folder() / "errors"), testing::EndsWith(", and has killed its ranks\n"));
  EXPECT_TRUE(std::filesystem::is_empty(agent.folder() / "tmp"));
}

/// Returns the rank's program once the agent is known to be on its lease.
pid_t start_on_lease(DrivenAgent& agent) {
  agent.send(DrivenAgent::orders(1));
  const pid_t program = agent.await_process("ready");
  agent.await([&] { return !agent.pulses.empty(); });
  agent.begin_lease();
  agent.await_signs([](const auto&) { return true; });
  return program;
}

void signal_all(const std::vector<pid_t>& processes, int signal) {
  for (const pid_t pid : processes) ::kill(pid, signal);
}

TEST(Lease, IsKeptByTheKeeperIfTheWorkerIsFrozen) {
  DrivenAgent agent("env -i \"$(command -v rank_probe)\" touch=ready hang; true", {.lease = 1500ms});
  const pid_t worker = DrivenAgent::worker();
  start_on_lease(agent);
  ::kill(worker, SIGSTOP);
  agent.await_end();
  EXPECT_THAT(text_of(agent.folder() / "errors"), HasSubstr("stalled for longer than its lease"));
  EXPECT_TRUE(std::filesystem::is_empty(agent.folder() / "tmp"));
}

TEST(Lease, IsKeptByTheRanksIfTheWholeAgentIsFrozen) {
  DrivenAgent agent("rank_probe touch=ready hang 2>said; true", {.lease = 1500ms});
  const std::vector<pid_t> both = DrivenAgent::processes();
  const pid_t program = start_on_lease(agent);
  signal_all(both, SIGSTOP);
  agent.await([&] { return !os::is_alive(program); });
  EXPECT_THAT(text_of(agent.folder() / "said"), HasSubstr("its agent has stalled for too long"));
}

TEST(Lease, HoldsForARankWhoseClockIsAhead) {
  if (may_not_run("unshare -rTf true")) GTEST_SKIP() << "no privilege to make a time namespace";
  DrivenAgent agent("exec unshare -rTf --boottime 9999 rank_probe touch=ready await=go sleep=300",
                    {.lease = 1min});
  start_on_lease(agent);
  agent.folder().write("go", "");
  const auto ended = agent.next<RankEnded>();
  EXPECT_EQ(std::tie(ended.code, ended.signal), std::tuple(0, 0));
}

TEST(Lease, CostsNothingWhenTheWholeJobIsSuspended) {
  DrivenAgent agent("exec rank_probe touch=ready await=go", {.lease = 4s});
  const pid_t program = start_on_lease(agent);
  const std::vector<pid_t> all = DrivenAgent::processes();
  signal_all(all, SIGSTOP);
  agent.wait_for(4500ms);
  signal_all({all.rbegin(), all.rend()}, SIGCONT);

  // The answer to a Pulse from before the stall proves nothing, so the rank is held until the next.
  agent.await_stop_of(program);
  agent.folder().write("go", "");
  agent.send(Renew{});
  const RankSigns signs = agent.await_signs([](const auto&) { return true; }).at(0);
  EXPECT_EQ(std::tie(signs.quiet, signs.frozen), std::tuple(0ms, 0ms));
  agent.await_stop_of(program);
  agent.answers_pulses = true;
  agent.send(Renew{});
  const auto ended = agent.next<RankEnded>();
  EXPECT_EQ(std::tie(ended.code, ended.signal), std::tuple(0, 0));
}

TEST(Signs, LeaveOutAStallOfTheAgent) {
  DrivenAgent agent("exec rank_probe touch=ready hang");
  agent.send(DrivenAgent::orders(1));
  agent.await_process("ready");
  const auto began = std::chrono::steady_clock::now();
  const auto before = agent.await_signs([](const auto&) { return true; })[0].quiet;
  const std::vector<pid_t> all = DrivenAgent::processes();
  signal_all(all, SIGSTOP);
  agent.wait_for(1500ms);
  signal_all(all, SIGCONT);
  agent.await_signs([](const auto&) { return true; });
  const auto after = agent.await_signs([](const auto&) { return true; })[0].quiet;
  EXPECT_LT(after - before, std::chrono::steady_clock::now() - began - 700ms);
}

}  // namespace
}  // namespace muster::launcher
