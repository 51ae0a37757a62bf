#include <fstream>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <rapidcheck/gtest.h>

#include "tests/launcher/plan/site.h"

namespace muster::launcher {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The cases were recorded from Open MPI 4 and 5. A `note` says where Muster differs on purpose.
TEST(Mapping, AgreesWithTheRecordedCases) {
  std::ifstream file(PROJECT_ROOT "/tests/launcher/plan/placement.jsonl");
  int count = 0;
  for (std::string line; std::getline(file, line); ++count) {
    const json recorded = json::parse(line);
    const Site site{.files = recorded["files"]};
    json outcome = "refused";
    std::string cause;
    try {
      outcome = site.hosts_of(site.plan_of(recorded["args"]));
    } catch (const InputError& error) {
      cause = error.what();
    }
    EXPECT_EQ(outcome.dump(), recorded["expect"].dump()) << recorded["id"] << " " << cause;
  }
  EXPECT_GT(count, 40);
}

TEST(Mapping, UnstatedSlotsAreGpusOrElseCores) {
  Site site{.files = {{"f", "a\nb\n"}}, .hardware = machine(1, 3)};
  EXPECT_EQ(site.hosts("-f f x"), "a a a b b b");
  site.hardware = machine(1, 3, 2);
  EXPECT_EQ(site.hosts("-f f x"), "a a b b");
  EXPECT_EQ(site.hosts("-H 'a:*,b' x"), "a a b");
  EXPECT_EQ(site.hosts("-f f -mca orte_set_default_slots sockets x"), "a b");
  EXPECT_THAT(site.placement("-f f -np 4 x").notices, IsEmpty());
}

TEST(Mapping, MoreRanksThanGpusCountCoresAndSaySo) {
  const Site site{.files = {{"f", "a\nb\n"}}, .hardware = machine(1, 3, 2)};
  EXPECT_EQ(site.hosts("-f f -np 5 x"), "a a a b b");
  for (const char* line : {"-f f -np 5 x", "-f f -N 3 x", "-np 9 x"}) {
    EXPECT_THAT(site.placement(line).notices, ElementsAre(HasSubstr("counted by cores"))) << line;
  }
  site.expect_refused("-f f -np 7 x", "cannot place 7 ranks in 6 free slots");
}

TEST(Mapping, WithoutHostsAnyNumberOfRanksRunsHere) {
  const Placement placement = Site().placement("-np 100 x");
  EXPECT_EQ(placement.by_host.at(0).size(), 100U);
  EXPECT_THAT(placement.notices, IsEmpty());
  Site().expect_refused("-np 100 --nooversubscribe x", "8 free slots");
  Site().expect_refused("-np 2 -H localhost x", "1 free slot");
}

TEST(Mapping, PerGpuFollowsEachHostsOwnGpus) {
  const Plan job = Site().plan("--per-gpu -H a,b:8 x");
  EXPECT_EQ(describe_map(job, place(job, std::vector{machine(1, 4, 3), machine(1, 4, 1)})),
            "a (ssh): ranks 0-2 of x\nb (ssh): rank 3 of x\n");
  Site().expect_refused("--per-gpu -H a x", "--per-gpu finds no GPU on a");
}

TEST(Mapping, CountsPerObject) {
  EXPECT_EQ(Site().hosts("-H a:9,b:9 --map-by ppr:1:socket x"), "a a b b");
  EXPECT_EQ(Site().hosts("-H a:9 --map-by ppr:1:numa x"), "a a a a");
  EXPECT_EQ(Site().hosts("-hosts a,b -ppn 2 x"), "a a b b");
  EXPECT_EQ(Site().hosts("--map-by slot:PE=4 x"), "head head");
  Site().expect_refused("-H a:9 -N 2 -np 3 x", "room for 2");
}

TEST(Mapping, ByNodeOffersEachHostTheAverageAsOpenMpiDoes) {
  EXPECT_EQ(Site().hosts("-H a:4,b:4,c:1 -np 7 --map-by node x"), "a b c a b a a");
}

TEST(Mapping, ProgramsHaveTheirOwnHosts) {
  EXPECT_EQ(Site().hosts("-H a -np 1 x : -H b,a -np 2 y"), "a b a");
  EXPECT_EQ(Site().hosts("-H a x : -H b:2 y"), "a b b");
  EXPECT_EQ(Site().hosts("--oversubscribe -H a:2,b:3,c -np 4 x : -np 4 y"), "a a b b b b c c");
  const Site site{.files = {{"f", "b\na\nb\n"}}};
  EXPECT_EQ(site.hosts("-f f --map-by seq -np 1 x : -np 2 y"), "b a b");
  site.expect_refused("-f f --map-by seq -np 4 x", "has 3 lines");
}

TEST(Mapping, PlacesAMillionRanks) {
  Site site;
  for (int host = 0; host < 10'000; ++host) site.files["f"] += "n" + std::to_string(host) + " slots=101\n";
  const Placement placement = site.placement("-f f -np 1000000 --map-by node x");
  EXPECT_EQ(placement.by_host.back().size(), 100U);
  EXPECT_EQ(placement.by_host.back().back().number, 999'999);
  site.expect_refused("-f f x", "the limit is 1000000 ranks");
}

RC_GTEST_PROP(Mapping, EveryRankIsPlacedOnceAndWithinTheLimits, ()) {
  const bool oversubscribe = *rc::gen::arbitrary<bool>();
  Site site;
  std::map<std::string, int> limits;
  int capacity = 0;
  for (int host = *rc::gen::inRange(1, 8); host > 0; --host) {
    const std::string name = "n" + std::to_string(host);
    const int slots = *rc::gen::inRange(0, 6);
    const int most = slots + *rc::gen::inRange(0, 4);
    site.files["f"] += name + " slots=" + std::to_string(slots) + " max_slots=" + std::to_string(most) + "\n";
    capacity += limits[name] = oversubscribe ? most : slots;
  }
  RC_PRE(capacity > 0);
  const int ranks = *rc::gen::inRange(1, capacity + 1);
  const Words hosts = site.hosts_of(site.plan(
      "-f f -np " + std::to_string(ranks) + *rc::gen::element<std::string>(" -map-by slot", " -map-by node") +
      (oversubscribe ? ":OVERSUBSCRIBE" : "") + *rc::gen::element<std::string>(" x", " -rank-by node x")));
  RC_ASSERT(std::ssize(hosts) == ranks);
  for (const std::string& host : hosts) RC_ASSERT(--limits[host] >= 0);
}

TEST(DryRun, SaysWhenItAssumesTheHardwareOfOtherHosts) {
  const Site site{.files = {{"f", "a\n"}}};
  EXPECT_EQ(dry_run(site.plan("--dry-run -H a:2 x"), site.hardware), "a (ssh): ranks 0-1 of x\n");
  EXPECT_THAT(dry_run(site.plan("--dry-run -f f x"), site.hardware),
              HasSubstr("this one's 8 cores and 0 GPUs"));
}

TEST(DryRun, PrintsJsonWhateverTheArguments) {
  const Site site;
  const json printed =
      json::parse(dry_run(site.plan("--dry-run --json -np 2 -bind-to core x '\"\xff'"), site.hardware));
  EXPECT_EQ(printed["ranks"][1].dump(),
            R"({"cpus":[1],"host":"head.example.org","local_rank":1,"program":0,"rank":1,"threads":1})");
  EXPECT_EQ(printed["hosts"][0]["route"], "local");
  EXPECT_TRUE(printed["notices"].empty());
}

}  // namespace
}  // namespace muster::launcher
