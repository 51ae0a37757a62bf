#include "launcher/plan/plan.h"

#include <gmock/gmock.h>
#include <muster/error.h>
#include <rapidcheck/gtest.h>

namespace muster::launcher {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Words = std::vector<std::string>;

Plan plan(const Words& words) { return make_plan(parse_command_line(words), {"node1", 4, {{"A", "b"}}}); }

void expect_refused(const Words& words, const std::string& cause) {
  EXPECT_THAT([&] { plan(words); }, ThrowsMessage<InputError>(HasSubstr(cause)));
}

TEST(Plan, ByDefaultRunsOneRankPerCoreAndNeverRestarts) {
  const Plan job = plan({"train"});
  ASSERT_EQ(job.placement.hosts.size(), 1U);
  EXPECT_EQ(job.placement.hosts[0].name, "node1");
  EXPECT_THAT(job.placement.hosts[0].ranks, ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(job.placement.master_address, "127.0.0.1");
  EXPECT_EQ(job.policy.max_restarts, 0);
  EXPECT_EQ(job.policy.grace, 30s);
  EXPECT_EQ(job.environment.at("A"), "b");
}

TEST(Plan, TakesEverySpellingOfTheRankCount) {
  for (const std::string flag : {"-n", "--n", "-np", "--np", "-c", "--c"}) {
    EXPECT_EQ(plan({flag, "7", "train"}).placement.world_size(), 7) << flag;
    EXPECT_EQ(plan({flag + "=7", "train"}).placement.world_size(), 7) << flag;
  }
}

TEST(Plan, ReadsThePolicy) {
  const Policy policy = plan({"-max-restarts", "3", "--grace=0.25", "train"}).policy;
  EXPECT_EQ(policy.max_restarts, 3);
  EXPECT_EQ(policy.grace, 250ms);
}

TEST(Plan, FlagsAfterTheProgramAreItsOwn) {
  EXPECT_THAT(plan({"train", "-np", "0", "--help", "--"}).command,
              ElementsAre("train", "-np", "0", "--help", "--"));
  EXPECT_THAT(plan({"--", "-odd-name"}).command, ElementsAre("-odd-name"));
}

RC_GTEST_PROP(Plan, ArgumentsPassByteForByte, (const Words& arguments)) {
  Words words{"-np", "2", "train"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  RC_ASSERT(plan(words).command == Words(words.begin() + 2, words.end()));
}

RC_GTEST_PROP(Plan, AnyWordsGiveACommandLineOrOneLineOfError, ()) {
  const auto word = rc::gen::oneOf(
      rc::gen::element<std::string>("-np", "--grace", "--max-restarts=", "-", "--", "2"),
      rc::gen::map(rc::gen::string<std::string>(), [](const auto& text) { return "-" + text; }));
  try {
    const CommandLine line = parse_command_line(*rc::gen::container<Words>(word));
    RC_ASSERT(line.request != CommandLine::Request::Run || !line.command.empty());
  } catch (const InputError& error) {
    RC_ASSERT(std::string(error.what()).find('\n') == std::string::npos);
  }
}

TEST(Plan, SuggestsAFlag) {
  expect_refused({"--max-restart", "1", "train"},
                 "unknown flag '--max-restart'; did you mean --max-restarts?");
  expect_refused({"--restarts=1", "train"}, "did you mean --max-restarts?");
  expect_refused({"-garce", "1", "train"}, "did you mean --grace?");
  expect_refused({"-np4", "train"}, "did you mean --np?");
  expect_refused({"--colour", "train"}, "unknown flag '--colour'; see `muster --help`");
  expect_refused({"-x", "train"}, "unknown flag '-x'; see `muster --help`");
}

TEST(Plan, NamesAWrongValueAndItsRange) {
  for (const std::string value : {"0", "-1", "", "2x", "1.5", "0x2", "1000001", "99999999999"}) {
    expect_refused({"-np", value, "train"},
                   "--np is '" + value + "' but must be a whole number from 1 to 1000000");
  }
  for (const std::string value : {"-1", "nan", "inf", "5s", "86401"}) {
    expect_refused({"--grace", value, "train"}, "must be a number from 0 to 86400");
  }
  expect_refused({"--max-restarts", "1\n", "train"}, "'1\\x0a'");
}

TEST(Plan, NamesWhatIsMissingOrTooMuch) {
  expect_refused({}, "no program");
  expect_refused({"-np", "2"}, "no program");
  expect_refused({"-np"}, "-np needs a value");
  expect_refused({"--help=me"}, "--help takes no value");
  expect_refused({"-np", "4097", "train"}, "the limit for one host is 4096");
}

}  // namespace
}  // namespace muster::launcher
