#include "cluster/allocation_end.h"

#include <algorithm>
#include <ctime>
#include <sstream>
#include <thread>

#include <gmock/gmock.h>
#include <muster/error.h>
#include <rapidcheck/gtest.h>

#include "os/awake_clock.h"
#include "tests/scratch_folder.h"
#include "tests/throws.h"

namespace muster::cluster {
namespace {

using namespace std::chrono_literals;

std::string unix_time_in(std::chrono::seconds left) {
  return std::to_string(std::time(nullptr) + left.count());
}

AllocationEnd::Clock::time_point ago(std::chrono::seconds time) { return AllocationEnd::Clock::now() - time; }

bool comes_true(const std::function<bool()>& condition) {
  for (const auto deadline = ago(-30s); ago(0s) < deadline; std::this_thread::sleep_for(2ms)) {
    if (condition()) return true;
  }
  return false;
}

/// Job 7, with a make-believe squeue that takes note of each call. The real one is in tests/launcher/hosts.
class FakeSlurm {
 public:
  explicit FakeSlurm(const std::string& script) { set_script(script); }

  void set_script(const std::string& script) const {
    folder_.write("next", "#!/bin/sh\necho >>\"$0.calls\"\n" + script + "\n");
    std::filesystem::permissions(folder_ / "next", std::filesystem::perms::owner_all);
    std::filesystem::rename(folder_ / "next", folder_ / "squeue");
  }

  Variables with(Variables variables = {}) const {
    variables.insert({{"PATH", folder_.path()}, {"SLURM_JOB_ID", "7"}});
    return variables;
  }

  std::size_t calls() const {
    return exists(folder_ / "squeue.calls") ? file_size(folder_ / "squeue.calls") : 0;
  }

 private:
  ScratchFolder folder_;
};

RC_GTEST_PROP(TimeLeft, IsReadAsSqueueWritesIt, ()) {
  const int total = *rc::gen::resize(100, rc::gen::inRange(0, *rc::gen::element(3600, 86400, 365 * 86400)));
  std::ostringstream text;
  const auto two_digits = [](int number) { return std::to_string(100 + number).substr(1); };
  if (total >= 86400) text << total / 86400 << '-';
  if (total >= 3600) text << two_digits(total / 3600 % 24) << ':';
  text << total / 60 % 60 << ':' << two_digits(total % 60);
  RC_ASSERT(parse_time_left(text.str()).value_or(-1s).count() == total);
}

TEST(TimeLeft, IsUnknownForAllElse) {
  EXPECT_GT(parse_time_left("UNLIMITED"), std::chrono::years(10));
  for (const char* text : {"INVALID", "NOT_SET", "", "5", "1:", ":1", "-1:00", "1-2:03", "1:2:3:4",
                           "1-2-3:04:05", "99999999999999999-00:00:00"}) {
    EXPECT_EQ(parse_time_left(text), std::nullopt) << text;
  }
}

TEST(AllocationEnd, RefusesAnEndTimeThatIsNone) {
  for (const std::string& text :
       std::vector<std::string>{"soon", "3600", "-1", "17:30", "1e10", unix_time_in(-2h),
                                unix_time_in(1h) + "000", std::string(30, '9')}) {
    const auto make = [&] { AllocationEnd(Variables{{"MUSTER_END_TIME", text}}); };
    EXPECT_THAT(make, throws<InputError>("MUSTER_END_TIME is '" + text + "'"));
  }
  EXPECT_GT(stated_time_left({{"MUSTER_END_TIME", unix_time_in(1h) + " \r\n"}}), 55min);
  EXPECT_FALSE(AllocationEnd(Variables{{"MUSTER_END_TIME", ""}}).closing(24h));
}

TEST(AllocationEnd, LeavesTimeForTwoSavesAndAsksNobodyIfTheUserHasSpoken) {
  const FakeSlurm slurm("echo 7 UNLIMITED");
  AllocationEnd end(
      slurm.with({{"MUSTER_END_TIME", unix_time_in(10min)}, {"SLURM_JOB_END_TIME", unix_time_in(9h)}}),
      ago(24h));
  EXPECT_FALSE(end.closing(4min));
  EXPECT_THAT(end.closing(290s), testing::Optional(testing::AllOf(testing::Gt(9min), testing::Le(10min))));
  EXPECT_EQ(slurm.calls(), 0U);
}

TEST(AllocationEnd, WorksForHalfOfAnAllocationThatIsShorterThanTheMargin) {
  const Variables variables = {{"MUSTER_END_TIME", unix_time_in(10min)}};
  EXPECT_FALSE(AllocationEnd(variables, ago(8min)).closing(6min));
  EXPECT_TRUE(AllocationEnd(variables, ago(11min)).closing(6min));
  EXPECT_TRUE(AllocationEnd(variables).closing(9min)) << "the save itself must still fit";
  EXPECT_EQ(AllocationEnd(Variables{{"MUSTER_END_TIME", unix_time_in(-1min)}}).closing(0s), 0s);
}

TEST(AllocationEnd, TakesItsOwnLineFromSqueueWhateverTheUsersDefaults) {
  const FakeSlurm slurm(
      R"([ -z "$SQUEUE_STATES$SLURM_CLUSTERS" ] && printf '%s\n' '77 0:01' '7 10:00' '8 0:01')");
  AllocationEnd end(slurm.with({{"SQUEUE_STATES", "PD"}, {"SLURM_CLUSTERS", "other"}}));
  ASSERT_TRUE(comes_true([&] { return end.closing(1h).has_value(); }));
  EXPECT_GT(end.closing(1h), 9min);
  EXPECT_FALSE(end.closing(1s));
  EXPECT_EQ(slurm.calls(), 2U) << "at the start, and to confirm";
}

TEST(AllocationEnd, NoticesALimitThatWasRaisedBeforeItActs) {
  const FakeSlurm slurm("echo 7 2-00:00:00");
  AllocationEnd end(slurm.with({{"SLURM_JOB_END_TIME", unix_time_in(10min)}}));
  EXPECT_FALSE(end.closing(1s));
  EXPECT_EQ(slurm.calls(), 0U);
  EXPECT_FALSE(end.closing(1h));
  EXPECT_EQ(slurm.calls(), 1U);
}

TEST(AllocationEnd, AsksBeforeItActsOnAnEndThatHasPassedDuringASuspension) {
  const FakeSlurm slurm("echo 7 2:00:00");
  EXPECT_FALSE(AllocationEnd(slurm.with({{"SLURM_JOB_END_TIME", unix_time_in(-10min)}})).closing(1s));
}

TEST(AllocationEnd, NoticesALimitThatWasLowered) {
  const FakeSlurm slurm("echo 7 UNLIMITED");
  AllocationEnd end(slurm.with(), ago(1h), 10ms);
  ASSERT_TRUE(comes_true([&] { return end.closing(1s) || slurm.calls() > 1; }));
  EXPECT_FALSE(end.closing(1s));
  slurm.set_script("echo 7 0:20");
  EXPECT_TRUE(comes_true([&] { return end.closing(1s).has_value(); }));
}

TEST(AllocationEnd, KeepsToWhatItKnowsIfSqueueIsOfNoUse) {
  for (const char* script : {"exit 1", "echo 7 INVALID", "exec /bin/sleep 2"}) {
    const FakeSlurm slurm(script);
    EXPECT_TRUE(AllocationEnd(slurm.with({{"SLURM_JOB_END_TIME", unix_time_in(2s)}})).closing(1min))
        << script;
  }
}

TEST(AllocationEnd, IsHandedToRanksThatHaveNoSqueue) {
  const FakeSlurm slurm("echo 7 10:00");
  Variables variables = slurm.with();
  add_slurm_end_time(variables);
  variables["PATH"] = "/nowhere";
  EXPECT_GT(AllocationEnd(variables).closing(1h), 9min);

  slurm.set_script("echo 7 UNLIMITED");
  variables = slurm.with();
  add_slurm_end_time(variables);
  EXPECT_EQ(variables, slurm.with());
}

// It measures the steps and saves by which the margin is reckoned.
TEST(AwakeClock, CountsALongWaitButNotAStop) {
  const auto measure = [] {
    const auto began = os::AwakeClock::now();
    std::this_thread::sleep_for(1200ms);
    const auto waited = os::AwakeClock::now() - began;
    // NOLINTNEXTLINE(bugprone-command-processor)
    const int status = std::system("kill -STOP $PPID; sleep 1.5; kill -CONT $PPID");
    const auto left_out = ago(0s) - os::AwakeClock::now();
    std::_Exit(status == 0 && waited > 300ms && left_out > 1s ? 0 : 1);
  };
  EXPECT_EXIT(measure(), testing::ExitedWithCode(0), "");
}

TEST(AskingSlurm, SaysWhyThereIsNoAnswer) {
  const auto ask = [](const char* script, std::chrono::milliseconds patience = 30s) {
    return ask_slurm({"squeue"}, FakeSlurm(script).with(), patience);
  };
  EXPECT_EQ(ask("echo busy >&2; echo very >&2; exit 3").failure, "squeue exited with status 3: busy");
  EXPECT_EQ(ask("/bin/sleep 60", 50ms).failure, "squeue did not answer in time");
  EXPECT_EQ(ask_slurm({"squeue"}, {{"PATH", "/nowhere"}}, 1s).failure, "squeue was not found");
}

}  // namespace
}  // namespace muster::cluster
