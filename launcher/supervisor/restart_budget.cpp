#include "launcher/supervisor/restart_budget.h"

#include <algorithm>
#include <utility>

#include "launcher/exit_statuses.h"
#include "launcher/plan/text.h"
#include "launcher/words.h"

namespace muster::launcher {
namespace {

constexpr std::chrono::milliseconds kShortestBackOff{500};
constexpr std::chrono::milliseconds kLongestBackOff{30'000};
/// After an attempt that lasted this long or saved a newer checkpoint, the next restart is again at once.
constexpr std::chrono::minutes kHealthyRun{10};

}  // namespace

void RestartBudget::note(const AttemptRecord& attempt) {
  if (attempt.checkpoint) fruitless_ = 0;
  if (attempt.checkpoint || attempt.ended - attempt.begun >= kHealthyRun) back_off_ = {};
}

RestartBudget::Verdict RestartBudget::judge(const Failure& cause, const Ledger& ledger) {
  const AttemptRecord& attempt = ledger.attempts().back();
  note(attempt);
  if (attempt.ranks > 0 && !attempt.checkpoint) ++fruitless_;

  if (policy_.max_restarts == 0) return {.status = cause.status};
  if (cause.kind == Failure::Kind::Fatal) return {.status = cause.status, .words = "; a restart cannot help"};
  if (ledger.job_uses_runtime() && policy_.fruitless_attempts > 0 &&
      fruitless_ >= policy_.fruitless_attempts) {
    return {.status = kExitFruitless,
            .words = "; giving up after " + count_of(fruitless_, "attempt") + " without a newer checkpoint"};
  }
  if (!has_restarts_left()) {
    return {.status = cause.status, .words = "; giving up after " + count_of(restarts_, "restart")};
  }
  const auto delay = std::exchange(back_off_, std::clamp(2 * back_off_, kShortestBackOff, kLongestBackOff));
  return {.delay = delay,
          .words = "; restarting (" + std::to_string(++restarts_) + " of " +
                   std::to_string(policy_.max_restarts) + ")" +
                   (delay.count() > 0 ? " in " + in_seconds(delay) : "")};
}

}  // namespace muster::launcher
