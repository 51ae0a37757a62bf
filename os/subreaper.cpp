#include "os/subreaper.h"

#include <dirent.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdint>
#include <fstream>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "os/file_descriptor.h"
#include "os/signals.h"

namespace muster::os {
namespace {

constexpr std::chrono::minutes kDyingTime{1};

std::vector<pid_t> all_processes() {
  std::vector<pid_t> pids;
  const std::unique_ptr<DIR, int (*)(DIR*)> proc(::opendir("/proc"), ::closedir);
  if (!proc) return pids;
  while (const dirent* entry = ::readdir(proc.get())) {
    const std::string_view name = entry->d_name;
    pid_t pid = 0;
    if (std::from_chars(name.begin(), name.end(), pid).ec == std::errc()) pids.push_back(pid);
  }
  return pids;
}

/// Whether a child matches, dead or alive. It reaps none.
bool has_child(idtype_t type, pid_t pid) {
  siginfo_t info{};
  return ::waitid(type, pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/// A field of /proc/PID/status, or nothing if the process is gone.
std::string status_field(pid_t pid, const std::string& name) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  const std::string start = name + ":\t";
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(start)) return line.substr(start.size());
  }
  return "";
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
    kill_children();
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

void Subreaper::kill_children(pid_t spared) {
  // Many kernels are built without /proc/self/task/*/children.
  for (const pid_t pid : all_processes()) {
    if (pid != spared && has_child(P_PID, pid)) ::kill(pid, SIGKILL);
  }
}

// NOLINTEND(readability-convert-member-functions-to-static)

std::set<pid_t> live_members(const std::set<pid_t>& groups) {
  std::set<pid_t> members;
  for (const pid_t pid : all_processes()) {
    if (groups.contains(::getpgid(pid)) && !status_field(pid, "State").starts_with('Z')) members.insert(pid);
  }
  return members;
}

bool ignores(pid_t pid, int signal) {
  const std::string digits = status_field(pid, "SigIgn");
  std::uint64_t mask = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), mask, 16);
  return (mask >> (signal - 1) & 1) != 0;
}

}  // namespace muster::os
