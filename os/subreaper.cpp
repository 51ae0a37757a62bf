#include "os/subreaper.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "os/file_descriptor.h"
#include "os/process_tree.h"
#include "os/signals.h"

namespace muster::os {
namespace {

constexpr std::chrono::minutes kDyingTime{1};

/// Whether a child matches, dead or alive. It reaps none.
bool has_child(idtype_t type, pid_t pid) {
  siginfo_t info{};
  return ::waitid(type, pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

}  // namespace

Subreaper::Subreaper() {
  block_signals({SIGCHLD});
  if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw_errno("cannot become a subreaper");
}

Subreaper::~Subreaper() {
  const auto deadline = std::chrono::steady_clock::now() + kDyingTime;
  do {
    while (reap()) continue;
    if (!has_children()) return;
    for (const pid_t child : children()) ::kill(child, SIGKILL);
  } while (await_signal(SIGCHLD, deadline));
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): they are right only while the object exists.

std::optional<Subreaper::Ended> Subreaper::reap(pid_t preferred) {
  int status = 0;
  pid_t pid = preferred > 0 ? ::waitpid(preferred, &status, WNOHANG) : 0;
  if (pid <= 0) pid = ::waitpid(-1, &status, WNOHANG);
  if (pid <= 0) return std::nullopt;
  return Ended{pid, ExitStatus::from_wait_status(status)};
}

bool Subreaper::has_children() const { return has_child(P_ALL, 0); }

bool Subreaper::has_child_in(pid_t group) const { return has_child(P_PGID, group); }

std::vector<pid_t> Subreaper::children() const {
  std::vector<pid_t> pids = has_children() ? all_processes() : std::vector<pid_t>();
  std::erase_if(pids, [](pid_t pid) { return !has_child(P_PID, pid); });
  return pids;
}

// NOLINTEND(readability-convert-member-functions-to-static)

std::set<pid_t> live_members(const std::set<pid_t>& groups) {
  std::set<pid_t> members;
  for (const pid_t pid : all_processes()) {
    if (groups.contains(::getpgid(pid)) && is_alive(pid)) members.insert(pid);
  }
  return members;
}

}  // namespace muster::os
