#include "cluster/core_share.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

namespace muster::cluster {
namespace {

std::set<int> cores(int first, int count) {
  std::set<int> numbers;
  for (int core = first; core < first + count; ++core) numbers.insert(core);
  return numbers;
}

RC_GTEST_PROP(CoreShare, UnboundRanksDivideTheHost, ()) {
  const int count = *rc::gen::inRange(1, 200);
  const int ranks = *rc::gen::inRange(1, 20);
  const std::set<int> all = cores(0, count);
  RC_ASSERT(share_of_cores(all, std::vector(ranks, all)) == std::max(1, count / ranks));
}

TEST(CoreShare, RanksBoundToASocketDivideThatSocket) {
  const std::vector on_host = {cores(0, 16), cores(16, 16), cores(0, 16)};
  EXPECT_EQ(share_of_cores(on_host[0], on_host), 8);
  EXPECT_EQ(share_of_cores(on_host[1], on_host), 16);
}

}  // namespace
}  // namespace muster::cluster
