#include "runtime/loggers/mlflow/outbox.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <fstream>
#include <optional>
#include <set>
#include <tuple>

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "tests/scratch_folder.h"

namespace muster::mlflow {
namespace {

// Like MLflow's database, it keeps one of each entry, and so two of a step that comes with another time or
// value.
using Server = std::set<std::tuple<std::int64_t, std::int64_t, double>>;

bool send(Outbox& outbox, Server& server, std::size_t at_most, bool answered) {
  const std::vector<Metric> batch = outbox.peek(at_most);
  for (const Metric& metric : batch) server.emplace(metric.step, metric.timestamp, metric.value);
  if (answered) outbox.pop();
  return !batch.empty();
}

RC_GTEST_PROP(Outbox, EachStepArrivesOnceWhateverIsLostOrRunAgain, ()) {
  enum class Act { Step, Save, Send, LoseAnswer, Crash };
  const ScratchFolder folder;
  Server server;
  std::int64_t step = 0;
  std::int64_t saved = 0;
  std::int64_t furthest = 0;
  double value = 0;
  std::optional<Outbox> outbox(std::in_place, folder.path(), 0, /*restarted=*/false);
  const std::string identity = outbox->identity();
  outbox->address_to("run");
  const auto any =
      rc::gen::element(Act::Step, Act::Step, Act::Step, Act::Save, Act::Send, Act::LoseAnswer, Act::Crash);
  for (const Act act : *rc::gen::scale(0.25, rc::gen::container<std::vector<Act>>(any))) {
    if (act == Act::Step) outbox->append(++step, {{"loss", ++value}});
    if (act == Act::Save) saved = step;
    if (act == Act::Send || act == Act::LoseAnswer) send(*outbox, server, 2, act == Act::Send);
    if (act == Act::Crash) {
      std::ofstream(folder / "metrics.txt", std::ios::app) << "99 1 0.5 \"lo";
      outbox.emplace(folder.path(), step = saved, /*restarted=*/true);
      outbox->address_to("run");
    }
    furthest = std::max(furthest, step);
  }
  while (send(*outbox, server, 1000, true)) {
  }
  RC_ASSERT(outbox->identity() == identity);
  RC_ASSERT(std::ssize(server) == furthest);
  std::int64_t expected = 0;
  for (const auto& entry : server) RC_ASSERT(std::get<0>(entry) == ++expected);
}

TEST(Outbox, KeepsEveryBitOfAValueAndEveryCharacterOfAName) {
  const ScratchFolder folder;
  const std::map<std::string, double> values = {
      {"", 5e-324}, {"a \"b\"\n", -0.0}, {"c", 0.1 + 0.2}, {"d", -INFINITY}, {"é", 1.7976931348623157e308}};
  Outbox outbox(folder.path(), 0, /*restarted=*/false);
  outbox.append(1, values);
  const std::vector<Metric> read = outbox.peek(10);
  ASSERT_EQ(read.size(), values.size());
  for (const Metric& metric : read) {
    EXPECT_EQ(std::bit_cast<std::uint64_t>(metric.value),
              std::bit_cast<std::uint64_t>(values.at(metric.name)));
  }
}

TEST(Outbox, AStartFromNothingIsAnotherRunUnlessTheJobWasRestartedInIt) {
  const ScratchFolder folder;
  const auto identity = [&](std::int64_t step, bool restarted, bool ends) {
    Outbox outbox(folder.path(), step, restarted);
    if (ends) outbox.mark_ended();
    return outbox.identity();
  };
  const std::string first = identity(0, /*restarted=*/false, /*ends=*/false);
  EXPECT_EQ(identity(0, /*restarted=*/true, /*ends=*/true), first);
  EXPECT_EQ(identity(10, /*restarted=*/false, /*ends=*/true), first);
  const std::string second = identity(0, /*restarted=*/true, /*ends=*/false);
  EXPECT_NE(second, first);
  EXPECT_NE(identity(0, /*restarted=*/false, /*ends=*/false), second);
}

TEST(Outbox, AnotherRunOnTheServerGetsAllValues) {
  const ScratchFolder folder;
  Server server;
  Outbox outbox(folder.path(), 0, /*restarted=*/false);
  outbox.append(1, {{"loss", 1}});
  outbox.address_to("a");
  send(outbox, server, 10, true);
  Outbox resumed(folder.path(), 1, /*restarted=*/false);
  resumed.address_to("a");
  EXPECT_FALSE(send(resumed, server, 10, true));
  resumed.address_to("b");
  EXPECT_TRUE(send(resumed, server, 10, true));
}

}  // namespace
}  // namespace muster::mlflow
