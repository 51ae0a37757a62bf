#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <vector>

#include "launcher/agent/heartbeat.h"
#include "launcher/agent/rank_launcher.h"
#include "launcher/agent/rank_link.h"
#include "launcher/pmix/service.h"
#include "os/process_tree.h"
#include "os/subreaper.h"

namespace muster::launcher {

/// A rank's process, and the two ways in which it can report.
struct Rank {
  Rank(EventLoop& loop, RankDoor& door, HeartbeatFolder& folder, int number, int world_size)
      : link(loop, door, number, world_size), heartbeat(folder) {}

  RankLink link;
  HeartbeatFile heartbeat;
  StartedRank process{};
  /// What to open its link with.
  std::vector<cluster::RankMessage> briefing;
};

/// Provides the ranks of each attempt: new processes, or standbys that were started during the one before.
///
/// A standby runs until it calls the agent, and waits there. Nobody reads its output or writes its input, so
/// those wait in its pipes.
class RankSupply {
 public:
  /// Throws std::system_error.
  RankSupply(EventLoop& loop, const RankLauncher& launcher, HeartbeatFolder& folder,
             os::Subreaper& descendants)
      : loop_(loop), launcher_(launcher), folder_(folder), descendants_(descendants), door_(loop) {}

  /// Kills the standbys that cannot serve in this attempt. Call it before take().
  void prepare_for(const cluster::Start& start, os::ProcessTree& tree);
  /// Throws std::system_error.
  std::unique_ptr<Rank> take(const cluster::Start& start, int local_rank, const pmix::Service& pmix);

  /// Starts standbys for an attempt like this one, as far as it can.
  void stand_by(cluster::Start start);
  void dismiss_standbys();
  bool has_standbys() const { return !standbys_.empty(); }
  bool belongs_to_a_standby(pid_t child) const;
  /// Any child of the agent.
  void on_reaped(pid_t child);

 private:
  struct Standby {
    std::unique_ptr<Rank> rank;
    /// Those that it was started with.
    cluster::Variables variables;
    FileStamp program;
  };

  std::unique_ptr<Rank> new_rank(const cluster::Start& start, int local_rank);
  cluster::Variables variables_for(const Rank& rank, const cluster::Start& start, int local_rank) const;
  FileStamp program_of(int local_rank) const;
  bool fits(int local_rank, const cluster::Start& start) const;
  template <class Condition>
  void dismiss_if(const Condition& condition);

  EventLoop& loop_;
  const RankLauncher& launcher_;
  HeartbeatFolder& folder_;
  os::Subreaper& descendants_;
  RankDoor door_;
  /// The attempt that the standbys were started for.
  cluster::Start expected_;
  /// By local rank.
  std::map<int, Standby> standbys_;
};

}  // namespace muster::launcher
