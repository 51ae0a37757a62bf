#include "runtime/link/preemption.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <stdexcept>
#include <thread>

#include <gmock/gmock.h>
#include <muster/error.h>

#include "cluster/vitals.h"
#include "os/exit_status.h"
#include "tests/throws.h"

namespace muster::link {
namespace {

using namespace std::chrono_literals;

constexpr const char* kSurvives = "exited with status 0";

/// Runs `story` in a process of its own, which fails if an expectation does, and says how that ended.
std::string fate_of(const std::function<void()>& story) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    ::unsetenv("SLURM_JOB_ID");
    story();
    ::_exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  return os::ExitStatus::from_wait_status(status).describe();
}

void fail_under_watch(const std::function<void(PreemptionWatch&)>& before) {
  const auto run = [&] {
    PreemptionWatch watch(0);
    before(watch);
    throw PeerError("gone");
  };
  EXPECT_THAT(run, throws<PeerError>("gone"));
}

volatile std::sig_atomic_t handler_calls = 0;
void count_call(int) { handler_calls = handler_calls + 1; }

class PreemptionBy : public testing::TestWithParam<int> {
 protected:
  static void send() { std::raise(GetParam()); }
  static std::string noted() { return "got " + os::signal_name(GetParam()); }
  static std::string killed() { return "was killed by " + os::signal_name(GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(Signal, PreemptionBy, testing::Values(SIGTERM, SIGUSR1));

TEST_P(PreemptionBy, IsNotedFromAnyThreadWhileAnyWatchLives) {
  const auto story = [] {
    PreemptionWatch outer(1);
    EXPECT_EQ(PreemptionWatch(1).reason(1h), std::nullopt);
    std::thread(send).join();
    send();
    EXPECT_EQ(outer.reason(0s), noted());
  };
  EXPECT_EQ(fate_of(story), kSurvives);
}

TEST_P(PreemptionBy, KillsAgainAfterTheLastWatch) {
  const auto story = [] {
    static_cast<void>(PreemptionWatch(0));
    send();
  };
  EXPECT_EQ(fate_of(story), killed());
}

TEST_P(PreemptionBy, IsKeptForTheNextRunIfThisOneEndsWell) {
  const auto story = [] {
    {
      const PreemptionWatch watch(0);
      send();
    }
    EXPECT_EQ(PreemptionWatch(0).reason(0s), noted());
  };
  EXPECT_EQ(fate_of(story), kSurvives);
}

TEST_P(PreemptionBy, IsNotLostToAnException) {
  EXPECT_EQ(fate_of([] { fail_under_watch([](PreemptionWatch&) { send(); }); }), killed());
  EXPECT_EQ(fate_of([] { fail_under_watch([](PreemptionWatch&) {}); }), kSurvives);
}

TEST_P(PreemptionBy, NeverKillsOnceItWasActedOn) {
  const auto story = [] {
    fail_under_watch([](PreemptionWatch& watch) {
      send();
      watch.act();
      cluster::own_vitals().abandoned = 1;
      send();
    });
    send();
    EXPECT_EQ(PreemptionWatch(0).reason(0s), std::nullopt);
  };
  EXPECT_EQ(fate_of(story), kSurvives);
}

TEST_P(PreemptionBy, IsNotedThoughIgnoredAndThenIgnoredAgain) {
  const auto story = [] {
    std::signal(GetParam(), SIG_IGN);
    fail_under_watch([](PreemptionWatch& watch) {
      send();
      EXPECT_EQ(watch.reason(0s), noted());
    });
    EXPECT_EQ(std::signal(GetParam(), SIG_DFL), SIG_IGN);
  };
  EXPECT_EQ(fate_of(story), kSurvives);
}

TEST_P(PreemptionBy, StillCallsTheProgramsHandlerOnce) {
  const auto story = [] {
    std::signal(GetParam(), count_call);
    fail_under_watch([](PreemptionWatch& watch) {
      send();
      EXPECT_EQ(watch.reason(0s), noted());
    });
    EXPECT_EQ(handler_calls, 1);
    EXPECT_EQ(std::signal(GetParam(), SIG_DFL), &count_call);
  };
  EXPECT_EQ(fate_of(story), kSurvives);
}

TEST_P(PreemptionBy, LeavesAloneALaterHandlerThatCallsOurs) {
  static struct sigaction replaced;
  const auto story = [] {
    struct sigaction later{};
    later.sa_flags = SA_SIGINFO;
    later.sa_sigaction = [](int signal, siginfo_t* details, void* context) {
      count_call(signal);
      replaced.sa_sigaction(signal, details, context);
    };
    {
      const PreemptionWatch first(0);
      ::sigaction(GetParam(), &later, &replaced);
    }
    PreemptionWatch second(0);
    send();
    EXPECT_EQ(handler_calls, 1);
    EXPECT_EQ(second.reason(0s), noted());
  };
  EXPECT_EQ(fate_of(story), kSurvives);
}

TEST_P(PreemptionBy, KillsAForkedChild) {
  const auto story = [] {
    PreemptionWatch watch(0);
    EXPECT_EQ(fate_of(send), killed());
    EXPECT_EQ(watch.reason(0s), std::nullopt);
  };
  EXPECT_EQ(fate_of(story), kSurvives);
}

TEST(Preemption, SigtermKillsAtOnceWhenTheAttemptHasFailed) {
  const auto story = [] {
    const PreemptionWatch watch(0);
    cluster::own_vitals().abandoned = 1;
    std::raise(SIGUSR1);
    std::raise(SIGTERM);
  };
  EXPECT_EQ(fate_of(story), "was killed by SIGTERM");
}

TEST(Preemption, OnlyRankZeroMindsTheEndButAllRefuseNonsense) {
  const auto story = [] {
    ::setenv("MUSTER_END_TIME", std::to_string(std::time(nullptr) + 600).c_str(), 1);
    EXPECT_EQ(PreemptionWatch(0).reason(1s), std::nullopt);
    EXPECT_THAT(PreemptionWatch(0).reason(1h),
                testing::Optional(testing::StartsWith("the allocation ends in 5")));
    EXPECT_EQ(PreemptionWatch(1).reason(1h), std::nullopt);
    EXPECT_GT(PreemptionWatch(0).time_left(), 5min);
    EXPECT_EQ(PreemptionWatch(1).time_left(), std::nullopt);
    ::setenv("MUSTER_END_TIME", "noon", 1);
    EXPECT_THAT([] { PreemptionWatch(1).act(); }, throws<InputError>("MUSTER_END_TIME is 'noon'"));
  };
  EXPECT_EQ(fate_of(story), kSurvives);
}

}  // namespace
}  // namespace muster::link
