#include "launcher/plan/elastic.h"

#include <algorithm>

#include "site.h"

namespace muster::launcher {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

std::vector<std::size_t> counts_on(const Site& site, const Plan& plan,
                                   const std::vector<std::size_t>& hosts) {
  std::vector<std::size_t> counts;
  for (const auto& ranks : place_on(plan, std::vector(plan.hosts.size(), site.hardware), hosts).by_host) {
    counts.push_back(ranks.size());
  }
  return counts;
}

TEST(Elastic, HostsBeyondTheRanksAreSparesIfTheJobMayRestart) {
  const Site site;
  EXPECT_EQ(site.plan("-np 4 -H a:2,b:2,c:2 x").hosts.size(), 2U);
  const Plan plan = site.plan("-np 4 -H a:2,b:2,c:2 --max-restarts 1 x");
  EXPECT_EQ(std::ranges::count(plan.hosts, true, &Host::spare), 1);
  EXPECT_THAT(counts_on(site, plan, {0, 1, 2}), ElementsAre(2, 2, 0));
  EXPECT_THAT(counts_on(site, plan, {1, 2}), ElementsAre(0, 2, 2));
  EXPECT_THROW(counts_on(site, plan, {0}), Shortage);
}

TEST(Elastic, ALostHostsRanksDoNotCrowdTheGpusOfTheOthers) {
  const Site site{.files = {{"hosts", "a\nb\n"}}, .hardware = machine(2, 8, 4)};
  EXPECT_THAT(counts_on(site, site.plan("-np 8 -f hosts --min-ranks 4 x"), {1}), ElementsAre(0, 4));
  EXPECT_THROW(counts_on(site, site.plan("-np 8 -f hosts --min-ranks 6 x"), {1}), Shortage);
  EXPECT_THROW(counts_on(site, site.plan("-f hosts --min-ranks 1 x"), {}), Shortage);
}

TEST(Elastic, AListedHostKeepsItsPlaceHoweverTheScriptPrintsIt) {
  const Site site;
  Plan plan = site.plan("--discover ./hosts x");
  EXPECT_THAT(relist(plan, ""), ElementsAre());
  EXPECT_THAT(relist(plan, "a:2\nb:1\n"), ElementsAre(2, 1));
  EXPECT_THAT(relist(plan,
                     "\xEF\xBB\xBF"
                     "c\r\n\r\nB:3 # new\r\na:0"),
              ElementsAre(0, 3, kAnySlots));
  EXPECT_THAT(counts_on(site, plan, {1, 2}), ElementsAre(0, 3, 8));
  EXPECT_THAT([&] { relist(plan, "d:1\n-oProxyCommand=x:1\n"); }, throws<InputError>("./hosts"));
  EXPECT_EQ(plan.hosts.size(), 3U);
}

TEST(Elastic, APlacementCanBeDescribedAfterHostsHaveBeenAdded) {
  const Site site;
  Plan plan = site.plan("--discover ./hosts x");
  relist(plan, "a:1");
  const Placement placement = place_on(plan, std::vector{site.hardware}, std::vector<std::size_t>{0});
  const std::string before = describe_map(plan, placement) + describe_bindings(plan, placement);
  relist(plan, "a:1\nb:1\nc:1\nd:1\ne:1\nf:1\ng:1\nh:1");
  EXPECT_EQ(describe_map(plan, placement) + describe_bindings(plan, placement), before);
}

TEST(Elastic, FlagsThatNeedRestartsBringSome) {
  const Site site;
  for (const std::string flag : {"--standby", "--min-ranks 1", "--discover d"}) {
    EXPECT_EQ(site.plan(flag + " x").policy.max_restarts, 3);
    EXPECT_EQ(site.plan(flag + " --max-restarts 0 x").policy.max_restarts, 0);
  }
  EXPECT_EQ(site.plan("--discover d -np 6 x").policy.min_ranks, 6);
  EXPECT_EQ(site.plan("--hang-timeout 1.5 x").policy.hang_timeout, 1500ms);
}

TEST(Elastic, RefusesWhatCannotWork) {
  const Site site;
  site.expect_refused("-np 2 --min-ranks 3 x", "--min-ranks 3 is more than -np 2");
  site.expect_refused("-np 4 --min-ranks 2 --stdin 2 x", "may have only 2 ranks");
  site.expect_refused("--min-ranks 0 x", "--min-ranks");
  site.expect_refused("--min-ranks 1 -np 1 x : -np 1 y", "need a single program");
  site.expect_refused("--discover d -H a x", "cannot go with --host");
  site.expect_refused("--discover d --dry-run x", "runs no script");
  site.expect_refused("--discover-interval 1 x", "needs --discover");
  site.expect_refused("--host-timeout 0.1 x", "at least 1, or 0 for never");
  site.expect_refused("--hang-timeout 10m x", "be a number");
}

}  // namespace
}  // namespace muster::launcher
