#include "launcher/agent/rank_processes.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <vector>

#include "os/process_tree.h"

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
  forget_empty_groups();  // A wrapper may have died of Slurm's signal already.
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

void RankProcesses::signal_groups(int signal) {
  forget_empty_groups();
  for (const pid_t group : groups_) ::killpg(group, signal);
}

void RankProcesses::kill_group(pid_t rank) {
  if (descendants_.has_child_in(rank)) ::killpg(rank, SIGKILL);
}

bool RankProcesses::sweep(const Exempt& exempt) {
  if (!descendants_.has_children()) return true;
  killing_ = killing_ || has_stopped();
  if (!killing_ && !(exempt.is_foreign && running_.empty())) return false;
  std::vector<pid_t> children = descendants_.children();
  if (children.empty()) return false;  // /proc could not be read
  std::erase_if(children, [&](pid_t child) {
    return exempt.is_foreign && !groups_.contains(::getpgid(child)) && exempt.is_foreign(child);
  });
  for (const pid_t child : children) {
    if (killing_ && child != exempt.awaited) ::kill(child, SIGKILL);
  }
  return children.empty();
}

/// A child in a group keeps its id from being reused.
void RankProcesses::forget_empty_groups() {
  std::erase_if(groups_, [this](pid_t group) { return !descendants_.has_child_in(group); });
}

bool RankProcesses::has_stopped() const {
  // A wrapper script dies of the signal at once, while the program below it may be saving its work.
  return stop_signal_ != 0 && running_.empty() &&
         std::ranges::none_of(os::live_members(groups_), [&](pid_t pid) { return awaited_.contains(pid); });
}

}  // namespace muster::launcher
