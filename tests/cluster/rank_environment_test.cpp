#include "cluster/rank_environment.h"

#include <gmock/gmock.h>
#include <muster/error.h>
#include <rapidcheck/gtest.h>

namespace muster::cluster {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Variables second_of_two() {
  Variables variables;
  write_rank_environment({1, 2, 1, 2, "127.0.0.1", 29500}, variables);
  return variables;
}

void expect_refused(const Variables& variables, const std::string& cause) {
  EXPECT_THAT([&] { read_rank_environment(variables); }, ThrowsMessage<InputError>(HasSubstr(cause)));
}

RC_GTEST_PROP(RankEnvironment, ReadsWhatWasWritten, ()) {
  RankEnvironment rank;
  rank.world_size = *rc::gen::inRange(2, kMaxRanks + 1);
  rank.rank = *rc::gen::inRange(0, rank.world_size);
  rank.local_size = *rc::gen::inRange(1, rank.world_size + 1);
  rank.local_rank = *rc::gen::inRange(0, rank.local_size);
  rank.master_address = "node1.example";
  rank.master_port = *rc::gen::nonZero<std::uint16_t>();
  rank.restart_count = *rc::gen::nonNegative<int>();
  rank.terminal_columns = *rc::gen::inRange(0, 500);
  Variables variables = second_of_two();
  write_rank_environment(rank, variables);
  RC_ASSERT(read_rank_environment(variables) == rank);
}

TEST(RankEnvironment, APlainProcessIsAWorldOfOne) {
  EXPECT_EQ(read_rank_environment({{"PATH", "/bin"}}), RankEnvironment{});
}

TEST(RankEnvironment, ABatchScriptIsNotARank) {
  EXPECT_EQ(read_rank_environment({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}), RankEnvironment{});
}

TEST(RankEnvironment, NamesAMissingVariable) {
  for (const std::string name :
       {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}) {
    Variables variables = second_of_two();
    variables.erase(name);
    expect_refused(variables, "lacks " + name);
  }
}

TEST(RankEnvironment, NamesAWrongValue) {
  for (const std::string value : {"2", "-1", "1x", "99999999999"}) {
    Variables variables = second_of_two();
    variables["RANK"] = value;
    expect_refused(variables, "RANK is '" + value + "'");
  }
}

TEST(RankEnvironment, ARankOfAnotherLauncherIsNotAWorldOfOne) {
  expect_refused({{"OMPI_COMM_WORLD_SIZE", "4"}}, "OMPI_COMM_WORLD_SIZE is 4");
}

}  // namespace
}  // namespace muster::cluster
