#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "launcher/plan/plan.h"
#include "launcher/supervisor/ledger.h"

namespace muster::launcher {

/// Decides whether a failed attempt gets a successor, and how soon.
class RestartBudget {
 public:
  struct Verdict {
    /// The time until the next attempt, if there is one.
    std::optional<std::chrono::milliseconds> delay{};
    /// Otherwise the job's.
    int status = 0;
    /// What to add to the report of the failure.
    std::string words{};
  };

  explicit RestartBudget(const Policy& policy) : policy_(policy) {}

  /// `ledger` ends with the attempt that `cause` has ended.
  Verdict judge(const Failure& cause, const Ledger& ledger);
  /// For an attempt that has ended in another way.
  void note(const AttemptRecord& attempt);

  bool has_restarts_left() const { return restarts_ < policy_.max_restarts; }

 private:
  Policy policy_;
  int restarts_ = 0;
  int fruitless_ = 0;
  std::chrono::milliseconds back_off_{0};
};

}  // namespace muster::launcher
