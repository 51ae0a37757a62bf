#include "launcher/network/route_finder.h"

#include <gmock/gmock.h>
#include <muster/error.h>

#include "tests/throws.h"

namespace muster::launcher {
namespace {

using testing::ElementsAre;
using testing::Pair;

RouteFinder three_hosts(std::vector<std::string> allowed = {}) {
  return {{{0, {"a", {{"docker0", "172.17.0.1"}, {"eth0", "10.0.0.1"}, {"ib0", "10.1.0.1"}}}},
           {1, {"b", {{"docker0", "172.17.0.1"}, {"eno1", "10.0.0.2"}, {"ib0", "10.1.0.2"}}}},
           {2, {"c", {{"eth0", "10.0.0.3"}}}}},
          0,
          std::move(allowed)};
}

TEST(RouteFinder, TakesTheBestNetworkThatAllHostsReach) {
  RouteFinder finder = three_hosts();
  EXPECT_THAT(finder.candidates(), ElementsAre("10.1.0.1", "10.0.0.1", "172.17.0.1"));
  EXPECT_FALSE(finder.add(1, {{"10.1.0.2", "10.0.0.2", ""}}));
  EXPECT_TRUE(finder.add(2, {{"", "10.0.0.3", ""}}));
  const Routes routes = finder.choose(1);
  EXPECT_EQ(routes.master_address, "10.0.0.1");
  EXPECT_THAT(routes.interfaces, ElementsAre(Pair(0, "eth0"), Pair(1, "eno1"), Pair(2, "eth0")));
  EXPECT_TRUE(routes.addresses_clash);
}

TEST(RouteFinder, NamesTheHostThatIsCutOff) {
  RouteFinder finder = three_hosts({"ib0"});
  finder.add(1, {{"10.1.0.2"}});
  finder.add(2, {{"10.0.0.3"}});
  EXPECT_THAT([&] { finder.choose(7); },
              throws<Error>("c cannot reach a, the host of rank 0, on port 7 of 10.1.0.1"));
}

TEST(RouteFinder, KeepsToTheInterfacesAndSubnetsAllowed) {
  EXPECT_THAT(three_hosts({"10.0.0.0/16", "docker0"}).candidates(), ElementsAre("10.0.0.1", "172.17.0.1"));
  EXPECT_EQ(three_hosts({"0.0.0.0/0"}).candidates().size(), 3U);
  EXPECT_THAT([] { three_hosts({"eth9"}); }, throws<Error>("has no IPv4 address on eth9"));
}

}  // namespace
}  // namespace muster::launcher
