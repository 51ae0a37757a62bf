#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "cluster/link_messages.h"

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

  struct Place {
    std::size_t host;
    std::string name;
  };

  static Failure of_rank(const cluster::RankEnded& ended, const Place& place);
  /// `how` goes on from "rank N on HOST".
  static Failure of_rank(Kind kind, int rank, const Place& place, const std::string& how, int status);
  /// `how` goes on from "the agent on HOST".
  static Failure of_agent(Kind kind, const Place& place, const std::string& how);

  /// Whether this is more likely the first cause than a failure that was heard of earlier.
  bool explains(const Failure& earlier) const { return earlier.kind < Kind::Crash && kind > earlier.kind; }

  Kind kind;
  /// Who, where and how.
  std::string description;
  /// What `muster` exits with if this ends the job.
  int status;
  std::optional<int> rank{};
  std::optional<Place> place{};
};

/// " at step 812, while saving", or as much of that as the rank has shown.
std::string whereabouts(const cluster::RankSigns& signs);

}  // namespace muster::launcher
