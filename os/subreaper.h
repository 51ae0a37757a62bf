#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <vector>

#include "os/exit_status.h"

namespace muster::os {

/// Owns all descendants of this process, which must reap on one thread. While it exists, orphans among them
/// become this process's children, whatever their session: so when no child is left, no descendant is.
///
/// Only children are ever killed. A child's id cannot pass to another process until it is reaped here, so no
/// signal goes astray; the generations below are reached as each of them is orphaned in turn.
class Subreaper {
 public:
  struct Ended {
    pid_t pid;
    ExitStatus status;
  };

  /// Blocks SIGCHLD.
  Subreaper();
  Subreaper(const Subreaper&) = delete;
  Subreaper& operator=(const Subreaper&) = delete;
  /// Kills every descendant, and waits for up to a minute until they are gone.
  ~Subreaper();

  /// Reaps a child that has ended, if there is one: `preferred` before any other.
  std::optional<Ended> reap(pid_t preferred = -1);
  bool has_children() const;
  bool has_child_in(pid_t group) const;
  /// Dead or alive. To end all descendants, kill these at each SIGCHLD until none is left.
  std::vector<pid_t> children() const;
};

/// The processes in these process groups that have not ended.
std::set<pid_t> live_members(const std::set<pid_t>& groups);

}  // namespace muster::os
