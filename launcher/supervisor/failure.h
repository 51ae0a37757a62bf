#pragma once

#include <optional>
#include <string>

#include "os/exit_status.h"

namespace muster::launcher {

/// Something that ends an attempt.
struct Failure {
  enum class Kind {
    /// A rank called MPI_Abort, which Open MPI also does by itself when it loses a peer.
    Abort,
    /// A rank gave up. That may be no more than its answer to another rank's failure.
    Suspect,
    /// A rank got SIGTERM from outside. That may be the first sign that the whole job is being cancelled.
    Terminated,
    /// No other rank can have caused it.
    Crash,
    /// No other rank can have caused it, and a restart cannot help.
    Fatal,
  };

  static Failure of_rank(int rank, const std::string& host, os::ExitStatus status);
  /// `how` goes on from "rank N on HOST".
  static Failure of_rank(Kind kind, int rank, const std::string& host, const std::string& how, int status);
  /// `how` goes on from "the agent on HOST".
  static Failure of_agent(Kind kind, const std::string& host, const std::string& how);

  /// Whether this is more likely the first cause than a failure that was heard of earlier.
  bool explains(const Failure& earlier) const { return earlier.kind < Kind::Crash && kind > earlier.kind; }

  Kind kind;
  /// Who, where and how.
  std::string description;
  /// What `muster` exits with if this ends the job.
  int status;
  std::optional<int> rank{};
};

}  // namespace muster::launcher
