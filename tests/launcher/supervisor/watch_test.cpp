#include <gmock/gmock.h>

#include "launcher/supervisor/hang_watch.h"
#include "launcher/supervisor/straggler_watch.h"

namespace muster::launcher {
namespace {

using namespace std::chrono_literals;
using cluster::Phase;
using cluster::RankSigns;
using enum cluster::Reporting;

RankSigns at_work(std::chrono::milliseconds quiet, Phase phase = Phase::Training,
                  std::int64_t collectives = 5) {
  return {.reporting = Runtime, .quiet = quiet, .phase = phase, .collectives = collectives};
}

RankSigns waiting(std::chrono::milliseconds quiet, std::int64_t collectives = 6) {
  RankSigns signs = at_work(quiet, Phase::Training, collectives);
  signs.waiting = true;
  return signs;
}

RankSigns frozen(RankSigns signs, std::chrono::milliseconds time) {
  signs.frozen = time;
  return signs;
}

std::vector<Sighting> sightings_of(const std::vector<RankSigns>& ranks) {
  std::vector<Sighting> sightings;
  for (RankSigns signs : ranks) {
    signs.rank = static_cast<int>(sightings.size());
    sightings.push_back({.signs = signs});
  }
  return sightings;
}

/// With a timeout of 10 s; -1 stands for none.
int culprit(const std::vector<RankSigns>& ranks) {
  const std::optional<Hang> hang = find_hang(sightings_of(ranks), 10s, 24h);
  return hang ? hang->culprit.signs.rank : -1;
}

TEST(Hangs, TheRankThatOthersWaitForIsNamed) {
  EXPECT_EQ(culprit({waiting(11s), at_work(10s), waiting(11s)}), 1);
  EXPECT_EQ(culprit({waiting(11s), at_work(9s), waiting(11s)}), -1);
}

TEST(Hangs, RanksThatWaitOnAGpuAreToldApartByTheirCollectives) {
  EXPECT_EQ(culprit({at_work(12s, Phase::Training, 6), at_work(11s)}), 1);
  EXPECT_EQ(culprit({at_work(20min, Phase::Training, 6), at_work(20min, Phase::Validating)}), -1);
}

TEST(Hangs, StartUpValidationAndSavingHaveAnHourAndAPauseHasForEver) {
  for (const Phase phase : {Phase::Starting, Phase::Validating, Phase::Saving, Phase::Busy, Phase{99}}) {
    EXPECT_EQ(culprit({waiting(2h), at_work(59min, phase)}), -1);
    EXPECT_EQ(culprit({waiting(2h), at_work(60min, phase)}), 1);
  }
  EXPECT_EQ(culprit({waiting(20h), at_work(20h, Phase::Paused)}), -1);
  EXPECT_EQ(culprit({waiting(20h), {.reporting = None, .quiet = 20h}}), -1);
}

TEST(Hangs, AFrozenRankIsNamedInAnyPhaseAndEvenWhileItWaits) {
  EXPECT_EQ(culprit({waiting(1s), frozen(at_work(10s, Phase::Saving), 10s)}), 1);
  EXPECT_EQ(culprit({waiting(10s, 5), frozen(waiting(10s), 9s)}), 1);
  EXPECT_EQ(culprit({{.reporting = File, .quiet = 10s}, {.reporting = File, .quiet = 9s, .frozen = 9s}}), 1);
  EXPECT_EQ(culprit({waiting(9s), frozen(waiting(9s), 9s)}), -1);
}

TEST(Hangs, RanksThatAllWaitAreAHangToo) {
  EXPECT_EQ(culprit({waiting(10s), waiting(10s, 5)}), 1);
  EXPECT_EQ(culprit({waiting(10s), waiting(9s)}), -1);
}

TEST(Hangs, ARankThatHasTouchedItsFileMustGoOn) {
  EXPECT_EQ(culprit({{.reporting = File, .quiet = 1s}, {.reporting = File, .quiet = 10s}}), 1);
  EXPECT_EQ(culprit({{.reporting = File, .quiet = 1s}, {.reporting = None, .quiet = 1h}}), -1);
}

/// Each span has 20 steps of 100 ms, of which the last of three ranks works for the time given, and the
/// others for 50 ms.
std::vector<std::string> warnings_after(const std::vector<std::chrono::milliseconds>& spans) {
  StragglerWatch watch;
  std::vector<Sighting> ranks = sightings_of({{}, {}, {}});
  std::vector<std::string> warnings;
  for (const std::chrono::milliseconds own : spans) {
    for (Sighting& rank : ranks) {
      rank.signs.steps_done += 20;
      rank.signs.training += 2s;
      rank.signs.own += 20 * (rank.signs.rank == 2 ? own : 50ms);
    }
    for (const auto& [rank, how] : watch.look_at(ranks))
      warnings.push_back(std::to_string(rank.signs.rank) + " " + how);
  }
  return warnings;
}

TEST(Stragglers, ASteadilySlowRankIsNamedOnceWithFigures) {
  EXPECT_THAT(
      warnings_after(std::vector(9, 90ms)),
      testing::ElementsAre("2 is steadily slower than the rest: it works for 90 ms in each step and they "
                           "for 50 ms, which costs 40% of the training time"));
}

TEST(Stragglers, HiccupsAndSmallDifferencesPass) {
  EXPECT_THAT(warnings_after({90ms, 90ms, 50ms, 90ms, 90ms, 50ms}), testing::IsEmpty());
  EXPECT_THAT(warnings_after(std::vector(9, 65ms)), testing::IsEmpty());
}

}  // namespace
}  // namespace muster::launcher
