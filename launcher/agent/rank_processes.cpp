#include "launcher/agent/rank_processes.h"

#include <algorithm>
#include <csignal>

namespace muster::launcher {

void RankProcesses::add(int rank, pid_t pid) {
  running_.emplace(pid, rank);
  groups_.insert(pid);
}

std::optional<int> RankProcesses::remove(pid_t pid) {
  const auto node = running_.extract(pid);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

void RankProcesses::notify(int signal) {
  for (const auto& [pid, rank] : running_) ::killpg(pid, signal);
}

void RankProcesses::stop(int signal) {
  stop_signal_ = signal;
  // A wrapper may have died of Slurm's signal already. A child in its group keeps the id from being reused.
  std::erase_if(groups_, [this](pid_t group) { return !descendants_.has_child_in(group); });
  // What a shell starts with & or nohup ignores SIGINT or SIGHUP, and would never end of it. One that ignores
  // SIGTERM may have had it from Slurm already, and be saving its work.
  awaited_ = os::live_members(groups_);
  if (signal != SIGTERM) std::erase_if(awaited_, [&](pid_t pid) { return os::ignores(pid, signal); });
  for (const pid_t group : groups_) ::killpg(group, signal);
}

void RankProcesses::kill() {
  killing_ = true;
  notify(SIGKILL);
}

bool RankProcesses::sweep(pid_t spared) {
  if (!descendants_.has_children()) return true;
  killing_ = killing_ || has_stopped();
  if (killing_) descendants_.kill_children(spared);
  return false;
}

bool RankProcesses::has_stopped() const {
  // A wrapper script dies of the signal at once, while the program below it may be saving its work.
  return stop_signal_ != 0 && running_.empty() &&
         std::ranges::none_of(os::live_members(groups_), [&](pid_t pid) { return awaited_.contains(pid); });
}

}  // namespace muster::launcher
