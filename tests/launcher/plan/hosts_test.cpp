#include "tests/launcher/plan/site.h"

namespace muster::launcher {
namespace {

using testing::ElementsAre;

/// Each host that is contacted, as `route user@name port`.
Words routes(const Site& site, const std::string& line) {
  const Words names{"local ", "ssh ", "slurm "};
  Words found;
  for (const Host& host : site.plan(line).hosts) {
    found.push_back(names[static_cast<int>(host.route)] + host.user + (host.user.empty() ? "" : "@") +
                    host.name + (host.port == 0 ? "" : " " + std::to_string(host.port)));
  }
  return found;
}

Site under_slurm() {
  return {.environment = {{"SLURM_JOB_ID", "7"},
                          {"SLURM_JOB_NODELIST", "n[1-2],head"},
                          {"SLURM_TASKS_PER_NODE", "3(x2),1"},
                          {"SLURMD_NODENAME", "head"}}};
}

TEST(Hosts, AllSpellingsOfThisHostAreOne) {
  const std::string line = "-H localhost,HEAD,head.example.org,10.0.0.9,127.0.0.1,::1 x";
  EXPECT_THAT(routes(Site(), line), ElementsAre("local head.example.org"));
  EXPECT_EQ(Site().hosts(line), "head head head head head head");
  EXPECT_THAT(routes(Site(), "-H head.elsewhere.org x"), ElementsAre("ssh head.elsewhere.org"));
}

TEST(Hosts, AUserOrAPortMeansSsh) {
  const Site site{
      .files = {{"f", "localhost port=22\nlocalhost port=23\nme@b port=24\n"}, {"r", "rank 0=b"}}};
  EXPECT_THAT(routes(site, "-H me@head x"), ElementsAre("ssh me@head"));
  EXPECT_THAT(routes(site, "-f f x"), ElementsAre("ssh localhost 22", "ssh localhost 23", "ssh me@b 24"));
  EXPECT_THAT(routes(site, "-f f -H b x"), ElementsAre("ssh me@b 24"));
  EXPECT_THAT(routes(site, "-f f -rf r x"), ElementsAre("ssh me@b 24"));
  site.expect_refused("-H me@a,you@a x", "a is given with two users");
}

TEST(Hosts, ThoseThatCertainlyGetNoRankAreLeftOut) {
  const Site site{.files = {{"f", "a\nb\nc\n"}}};
  EXPECT_THAT(routes(site, "-np 2 -H a:0,b:2,c:2 x"), ElementsAre("ssh b"));
  EXPECT_THAT(routes(site, "-np 2 -H a:2,b:2,c:2 --map-by node x"), ElementsAre("ssh a", "ssh b"));
  EXPECT_THAT(routes(site, "-np 2 -f f x"), ElementsAre("ssh a", "ssh b"));
  EXPECT_THAT(routes(site, "-np 2 -N 2 -f f x"), ElementsAre("ssh a"));
  EXPECT_THAT(routes(site, "--nolocal -H head,a x"), ElementsAre("ssh a"));
  site.expect_refused("--nolocal x", "--nolocal leaves no host");
}

TEST(Slurm, GivesTheHosts) {
  const Site site = under_slurm();
  EXPECT_THAT(routes(site, "x"), ElementsAre("slurm n1", "slurm n2", "slurm head"));
  EXPECT_THAT(routes(site, "-H n2.example.org,localhost x"), ElementsAre("slurm n2", "slurm head"));
  EXPECT_THAT(routes(site, "--nolocal x"), ElementsAre("slurm n1", "slurm n2"));
  EXPECT_THAT(routes(site, "-H localhost x"), ElementsAre("slurm head"));
  site.expect_refused("-H n1,n3 x", "n3 is not in the Slurm allocation");
}

TEST(Slurm, SlotsAreTheTasksAskedForOrElseTheGpus) {
  Site site = under_slurm();
  EXPECT_EQ(site.hosts("x"), "n1 n1 n1 n2 n2 n2 head");
  site.hardware = machine(2, 4, 2);
  EXPECT_EQ(site.hosts("x"), "n1 n1 n2 n2 head head");
  site.environment["SLURM_NTASKS"] = "7";
  EXPECT_EQ(site.hosts("x"), "n1 n1 n1 n2 n2 n2 head");
  site.expect_refused("-np 8 x", "cannot place 8 ranks in 7 free slots");
}

TEST(Slurm, AWrongVariableIsNamed) {
  Site site = under_slurm();
  site.environment["SLURM_JOB_NODELIST"] = "n[2-1]";
  site.expect_refused("x", "SLURM_JOB_NODELIST is 'n[2-1]': a range runs backwards");
}

TEST(Slurm, CopiesStartedBySrunAreRefusedWithOneMessage) {
  Site site = under_slurm();
  site.environment.insert({{"SLURM_STEP_NUM_TASKS", "3"}, {"SLURM_PROCID", "0"}});
  site.expect_refused("x", "leave out srun");
  site.environment["SLURM_PTY_PORT"] = "4000";
  EXPECT_EQ(site.hosts("-np 1 x"), "n1");
  site.environment["SLURM_PROCID"] = "1";
  EXPECT_THAT([&] { site.plan("x"); }, testing::ThrowsMessage<InputError>(testing::StrEq("")));
}

TEST(Allocation, PbsHasALineForEachSlot) {
  const Site site{.files = {{"nodes", "head\nhead\nb.example.org\n"}},
                  .environment = {{"PBS_NODEFILE", "nodes"}}};
  EXPECT_EQ(site.hosts("x"), "head head b");
  EXPECT_THAT(routes(site, "x"), ElementsAre("local head.example.org", "ssh b.example.org"));
  EXPECT_THAT(routes(site, "-H b x"), ElementsAre("ssh b.example.org"));
  site.expect_refused("-H c x", "c is not in the PBS allocation");
}

TEST(Allocation, LsfHasPairs) {
  EXPECT_EQ((Site{.environment = {{"LSB_MCPU_HOSTS", "a 2 b 1 "}}}.hosts("x")), "a a b");
  Site{.environment = {{"LSB_MCPU_HOSTS", "a 2 b"}}}.expect_refused("x", "expected pairs");
}

}  // namespace
}  // namespace muster::launcher
