#include "launcher/supervisor/hang_watch.h"

#include <algorithm>
#include <tuple>

#include "launcher/supervisor/failure.h"
#include "launcher/words.h"

namespace muster::launcher {
namespace {

using cluster::RankSigns;
using cluster::Reporting;
using std::chrono::milliseconds;

class Judge {
 public:
  Judge(const std::vector<Sighting>& ranks, milliseconds timeout, milliseconds undisturbed)
      : timeout_(timeout), undisturbed_(undisturbed) {
    for (const Sighting& rank : ranks) {
      if (rank.running) ranks_.push_back(&rank);
    }
  }

  std::optional<Hang> judge() const {
    if (ranks_.empty()) return std::nullopt;
    const Sighting& coldest = least([](const RankSigns& signs) { return -signs.frozen; });
    const Sighting* stuck = stuck_rank();
    const bool deadlock = std::ranges::all_of(
        ranks_, [&](const Sighting* rank) { return rank->signs.waiting && is_overdue(rank->signs); });
    // The others may have come to a halt a little before this one froze.
    if (coldest.signs.frozen >= (stuck || deadlock ? timeout_ / 2 : timeout_)) {
      return Hang{coldest,
                  "has been frozen for " + in_words(coldest.signs.frozen) + whereabouts(coldest.signs)};
    }
    if (stuck) {
      const bool by_file = stuck->signs.reporting == Reporting::File;
      return Hang{*stuck, (by_file ? "has not touched its heartbeat file for " : "has been stuck for ") +
                              in_words(stuck->signs.quiet) + whereabouts(stuck->signs)};
    }
    if (!deadlock) return std::nullopt;
    const Sighting& last = least([](const RankSigns& signs) { return signs.collectives; });
    return Hang{last, "has waited for the others, and they for it, for " + in_words(last.signs.quiet) +
                          whereabouts(last.signs)};
  }

 private:
  const Sighting& least(const auto& measure) const {
    return **std::ranges::min_element(ranks_, {}, [&](const Sighting* rank) { return measure(rank->signs); });
  }

  bool is_overdue(const RankSigns& signs) const {
    const bool by_runtime = signs.reporting == Reporting::Runtime;
    if (signs.reporting == Reporting::None || (by_runtime && signs.phase == cluster::Phase::Paused))
      return false;
    const milliseconds least = by_runtime && is_unhurried(signs.phase) ? kUnhurriedTime : milliseconds(0);
    return std::min(signs.quiet, undisturbed_) >= std::max(timeout_, least);
  }

  /// A rank that waits for a GPU's collective does not know it. So of the ranks at work, only those can be
  /// stuck that have begun the fewest.
  const Sighting* stuck_rank() const {
    const Sighting& longest_untouched = least([](const RankSigns& signs) {
      return signs.reporting == Reporting::File ? -signs.quiet : milliseconds(1);
    });
    if (longest_untouched.signs.reporting == Reporting::File && is_overdue(longest_untouched.signs)) {
      return &longest_untouched;
    }
    const Sighting& hindmost = least([&](const RankSigns& signs) {
      return std::tuple(signs.reporting != Reporting::Runtime || signs.waiting, signs.collectives,
                        !is_overdue(signs), -signs.quiet);
    });
    return !hindmost.signs.waiting && is_overdue(hindmost.signs) ? &hindmost : nullptr;
  }

  std::vector<const Sighting*> ranks_;
  milliseconds timeout_;
  milliseconds undisturbed_;
};

}  // namespace

std::optional<Hang> find_hang(const std::vector<Sighting>& ranks, milliseconds timeout,
                              milliseconds undisturbed) {
  return Judge(ranks, timeout, undisturbed).judge();
}

}  // namespace muster::launcher
