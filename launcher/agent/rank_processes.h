#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "os/subreaper.h"

namespace muster::launcher {

/// The processes of one attempt on this host: the ranks, and whatever they have started.
///
/// Each rank leads a process group, and signals go to that group, as they do from a terminal. So they reach
/// the real program when the rank is a shell script around it.
class RankProcesses {
 public:
  /// Children of the agent that a sweep does not kill.
  struct Exempt {
    /// It ends by itself.
    pid_t awaited = -1;
    /// If it is set, it tells which of those outside the ranks' groups are no part of the attempt.
    std::function<bool(pid_t)> is_foreign{};
  };

  explicit RankProcesses(os::Subreaper& descendants) : descendants_(descendants) {}

  void add(int rank, pid_t pid);
  /// Forgets a child that has been reaped. Returns its rank, if it was one.
  std::optional<int> remove(pid_t pid);

  void notify(int signal);
  void stop(int signal);
  void kill();
  /// Unlike notify(), it also reaches what a rank that has ended has left in its group.
  void signal_groups(int signal);
  void kill_group(pid_t rank);

  /// Kills what is due to be killed, and returns whether all is gone. Call it after stop() and kill(), and
  /// whenever children have been reaped.
  [[nodiscard]] bool sweep(const Exempt& exempt);
  /// Whether no rank has work left, though what they started may be alive.
  bool are_done() const { return running_.empty() && (stop_signal_ == 0 || killing_); }

 private:
  bool has_stopped() const;
  void forget_empty_groups();

  os::Subreaper& descendants_;
  /// Only ranks that are not yet reaped, so each id is sure to name the rank's own process group.
  std::map<pid_t, int> running_;
  /// The ranks' process groups, also of those that have ended.
  std::set<pid_t> groups_;
  int stop_signal_ = 0;
  /// The members of those groups that have until the end of the grace period.
  std::set<pid_t> awaited_;
  bool killing_ = false;
};

}  // namespace muster::launcher
