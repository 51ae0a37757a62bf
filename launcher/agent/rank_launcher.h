#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "cluster/link_messages.h"
#include "os/file_descriptor.h"

namespace muster::launcher {

/// A new child process, and the agent's ends of its pipes. `in` and `err` may be empty.
struct StartedRank {
  pid_t pid;
  os::FileDescriptor in;
  os::FileDescriptor out;
  os::FileDescriptor err;
};

/// Knows how the job's programs are run on this host, and runs them.
class RankLauncher {
 public:
  /// `descriptor_limit` is what the ranks get. Throws Error if the hardware cannot be read.
  RankLauncher(cluster::Assign job, rlimit descriptor_limit);

  const cluster::Assign& job() const { return job_; }
  /// The user's, as they are on this host.
  const cluster::Variables& variables_of(int program) const { return variables_.at(program); }

  /// What this host has, and what it lacks for each program.
  cluster::Ready survey() const;

  /// The file that a program's command names now.
  std::optional<std::string> path_of(int program) const;
  /// All of a rank's variables but those that lead it to the agent and to PMIx.
  cluster::Variables variables_for(const cluster::Start& start, int local_rank) const;
  /// Throws std::system_error.
  StartedRank start(const cluster::Start& start, int local_rank, cluster::Variables variables) const;

  /// What to tell the user about an error of start().
  cluster::Obstacle explain(const std::system_error& error, int program) const;

 private:
  std::vector<cluster::Obstacle> obstacles_to(int program) const;

  cluster::Assign job_;
  rlimit descriptor_limit_;
  /// For each program, with its exports.
  std::vector<cluster::Variables> variables_;
  cluster::Hardware hardware_;
};

}  // namespace muster::launcher
