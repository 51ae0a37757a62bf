#include "cluster/rank_environment.h"

#include <unistd.h>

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

Variables inside(Variables outer, const Variables& inner) {
  for (const auto& [name, value] : inner) outer[name] = value;
  return outer;
}

// What each launcher gives its last rank, in a world of a size that tells them apart.
const Variables by_hand = {{"RANK", "1"},          {"WORLD_SIZE", "2"},
                           {"LOCAL_RANK", "0"},    {"LOCAL_WORLD_SIZE", "1"},
                           {"MASTER_ADDR", "old"}, {"MASTER_PORT", "1"}};
const Variables from_muster = inside(second_of_two(), {{"TORCHELASTIC_RUN_ID", "a"},
                                                       {"TORCHELASTIC_USE_AGENT_STORE", "False"},
                                                       {"OMPI_COMM_WORLD_RANK", "1"},
                                                       {"OMPI_COMM_WORLD_SIZE", "2"},
                                                       {"PMIX_NAMESPACE", "muster-a"},
                                                       {"PMIX_RANK", "1"}});
const Variables from_torchrun = inside(by_hand, {{"RANK", "2"},
                                                 {"WORLD_SIZE", "3"},
                                                 {"TORCHELASTIC_RUN_ID", "none"},
                                                 {"TORCHELASTIC_RESTART_COUNT", "7"},
                                                 {"TORCHELASTIC_USE_AGENT_STORE", "True"}});
const Variables from_mpirun = {{"OMPI_COMM_WORLD_RANK", "3"},
                               {"OMPI_COMM_WORLD_SIZE", "4"},
                               {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                               {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"},
                               {"PMIX_NAMESPACE", "268697601"}};
const Variables from_srun = {{"SLURM_PROCID", "4"},  {"SLURM_STEP_NUM_TASKS", "5"},
                             {"SLURM_JOB_ID", "12"}, {"SLURM_STEP_ID", "3"},
                             {"SLURM_NODEID", "2"},  {"SLURM_STEP_NODELIST", "n[08-10]"},
                             {"SLURM_LOCALID", "0"}, {"SLURM_STEP_TASKS_PER_NODE", "2(x2),1"}};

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
  rank.launcher = Launcher::Muster;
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

TEST(RankEnvironment, ReadsTorchrun) {
  EXPECT_EQ(read_rank_environment(from_torchrun),
            (RankEnvironment{2, 3, 0, 1, "old", 1, 7, 0, Launcher::Torchrun, true}));
}

TEST(RankEnvironment, ReadsMpirun) {
  EXPECT_EQ(read_rank_environment(from_mpirun),
            (RankEnvironment{3, 4, 1, 2, "", 0, 0, 0, Launcher::Mpirun, false, true, "268697601."}));
}

TEST(RankEnvironment, ReadsTheStepOfSrunAndNotItsAllocation) {
  EXPECT_EQ(read_rank_environment(inside(from_srun, {{"SLURM_NTASKS", "64"}, {"SLURM_RESTART_COUNT", "2"}})),
            (RankEnvironment{4, 5, 0, 1, "", 0, 2, 0, Launcher::Srun, false, false, "slurm.12.3", {"n08"}}));
}

TEST(RankEnvironment, TakesEverythingFromTheInnermostLauncher) {
  const Variables task = inside(from_srun, {{"SLURM_TASK_PID", std::to_string(::getpid())}});
  const std::pair<Variables, Variables> nestings[] = {
      {from_srun, from_mpirun},     {from_srun, from_torchrun}, {from_mpirun, from_torchrun},
      {from_muster, from_torchrun}, {from_muster, from_mpirun}, {from_muster, from_srun},
      {from_torchrun, from_muster}, {from_torchrun, task},      {from_mpirun, task},
      {by_hand, from_mpirun},       {by_hand, from_srun}};
  for (const auto& [outer, inner] : nestings) {
    EXPECT_EQ(read_rank_environment(inside(outer, inner)), read_rank_environment(inner))
        << testing::PrintToString(inner) << " inside " << testing::PrintToString(outer);
  }
}

TEST(RankEnvironment, ATaskMayStartRanksOfItsOwn) {
  const Variables one_task = inside(from_srun, {{"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}});
  EXPECT_EQ(read_rank_environment(inside(one_task, by_hand)), read_rank_environment(by_hand));
  const Variables two_each = inside(by_hand, {{"WORLD_SIZE", "10"}, {"LOCAL_WORLD_SIZE", "2"}});
  EXPECT_EQ(read_rank_environment(inside(from_srun, two_each)), read_rank_environment(two_each));
}

TEST(RankEnvironment, TheUserMaySayWhereTasksMeet) {
  const Variables master = {{"MASTER_ADDR", "n08-ib"}, {"MASTER_PORT", "29500"}};
  for (const Variables& task :
       {from_mpirun, from_srun, inside(from_srun, {{"RANK", "4"}, {"WORLD_SIZE", "5"}})}) {
    const RankEnvironment rank = read_rank_environment(inside(task, master));
    EXPECT_EQ(rank.master_address, "n08-ib");
    EXPECT_EQ(rank.master_port, 29500);
    expect_refused(inside(task, {{"MASTER_PORT", "http"}}), "MASTER_PORT is 'http'");
  }
}

TEST(RankEnvironment, NamesAnyVariableThatATaskLacks) {
  for (const Variables& task : {from_mpirun, from_srun}) {
    for (const auto& [name, value] : task) {
      Variables variables = task;
      variables.erase(name);
      expect_refused(variables, "lacks " + name);
    }
  }
  expect_refused({{"LOCAL_RANK", "1"}}, "lacks WORLD_SIZE");
  expect_refused(inside(from_srun, {{"SLURM_STEP_TASKS_PER_NODE", "2(x3)"}}), "does not agree");
}

RC_GTEST_PROP(RankEnvironment, ADamagedEnvironmentIsRefusedOrStillOfSeveralRanks, ()) {
  Variables variables = *rc::gen::element(by_hand, from_muster, from_torchrun, from_mpirun, from_srun);
  const std::string name = (*rc::gen::elementOf(variables)).first;
  variables[name] = *rc::gen::element<std::string>("", "0", "-1", "9", "x", "n[", "99999999999");
  if (*rc::gen::arbitrary<bool>()) variables.erase(name);
  RankEnvironment rank;
  try {
    rank = read_rank_environment(variables);
  } catch (const InputError&) {
    return;
  }
  RC_ASSERT(rank.world_size > 1);
  RC_ASSERT(rank.rank < rank.world_size);
  RC_ASSERT(rank.local_rank < rank.local_size);
}

TEST(RankEnvironment, AWorldOfOneShowsNoSignOfOthers) {
  const Variables alone = {{"RANK", "0"}, {"WORLD_SIZE", "1"}};
  EXPECT_EQ(read_rank_environment(alone), RankEnvironment{});
  expect_refused(inside(alone, {{"PMI_SIZE", "4"}}), "PMI_SIZE is 4");
  expect_refused(inside(alone, {{"LOCAL_RANK", "3"}}), "LOCAL_RANK is '3'");
  expect_refused(inside(alone, {{"LOCAL_WORLD_SIZE", "4"}}), "LOCAL_WORLD_SIZE is '4'");
  expect_refused(inside(inside(alone, {{"TORCHELASTIC_RUN_ID", "a"}}), from_mpirun),
                 "OMPI_COMM_WORLD_SIZE is 4");
  expect_refused({{"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "2"}}, "SLURM_PROCID is 1");
  expect_refused({{"LOCAL_WORLD_SIZE", "2"}}, "lacks WORLD_SIZE");
}

TEST(RankEnvironment, ARankOfAnUnknownLauncherIsNotAWorldOfOne) {
  expect_refused({{"PMI_SIZE", "4"}}, "PMI_SIZE is 4");
  expect_refused({{"PMIX_RANK", "3"}}, "PMIX_RANK is 3");
  expect_refused(inside(from_srun, {{"PMI_SIZE", "40"}}), "PMI_SIZE is 40");
}

}  // namespace
}  // namespace muster::cluster
