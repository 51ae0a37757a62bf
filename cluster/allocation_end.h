#pragma once

#include <chrono>
#include <future>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/rank_environment.h"
#include "os/command.h"

/// When the scheduler takes the job's hosts away.
namespace muster::cluster {

/// Runs a command of Slurm's, without the variables by which a user changes what it selects and prints.
os::CommandResult ask_slurm(std::vector<std::string> words, Variables variables,
                            std::chrono::milliseconds patience);

/// Reads `[[DAYS-]HOURS:]MINUTES:SECONDS`, or UNLIMITED as a century. INVALID and NOT_SET give nothing.
std::optional<std::chrono::seconds> parse_time_left(std::string_view text);

/// What MUSTER_END_TIME says is left, if it is set. Throws InputError.
std::optional<std::chrono::seconds> stated_time_left(const Variables& variables);

/// Sets SLURM_JOB_END_TIME where Slurm is too old to, for ranks that have no squeue, as in a container. It
/// waits for squeue, a few seconds at most.
void add_slurm_end_time(Variables& variables);

/// Follows the end of the allocation. MUSTER_END_TIME has the last word. Otherwise it starts from
/// SLURM_JOB_END_TIME or from squeue's answer, and asks squeue now and then, since a limit can be changed.
/// Only one process of a job should have one. It is not thread-safe.
class AllocationEnd {
 public:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  /// Throws InputError.
  explicit AllocationEnd(Variables variables, Clock::time_point start = Clock::now(),
                         Clock::duration between_questions = std::chrono::minutes(5));

  /// The time that is left, if it is just enough for work that takes `needed`. The margin takes no more than
  /// half of the time since `start`, so that a short allocation gets something done too. It waits only before
  /// it first says yes, a few seconds at most, for squeue to confirm.
  std::optional<Seconds> closing(Seconds needed);
  /// By what closing() has last learnt, if the end is known.
  std::optional<Seconds> time_left() const;

 private:
  bool is_near(Seconds needed) const;
  void ask();
  void take_answer(Seconds patience);

  Variables variables_;
  Clock::time_point start_;
  Clock::duration between_questions_;
  std::optional<Clock::time_point> end_;
  /// Empty if squeue is not to be asked.
  std::optional<Clock::time_point> last_asked_;
  std::future<std::optional<Clock::time_point>> answer_;
  bool confirmed_ = false;
};

}  // namespace muster::cluster
