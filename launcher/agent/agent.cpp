#include "launcher/agent/agent.h"

#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <utility>

#include "launcher/agent/worker.h"
#include "os/pipe.h"
#include "os/process.h"
#include "os/signals.h"
#include "os/subreaper.h"

namespace muster::launcher {
namespace {

/// How long the worker gets to clear up after the link has ended, before the keeper takes over.
constexpr std::chrono::seconds kWorkerPatience{1};

/// Sleeps until the other end of either descriptor is closed. It reads nothing.
void await_hangup(int first, int second) {
  std::array<pollfd, 2> watched{{{first, POLLRDHUP, 0}, {second, POLLRDHUP, 0}}};
  TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), -1));
}

}  // namespace

int run_agent() {
  // Slurm and systemd signal all processes of a job, but the agent must last through the ranks' grace period.
  os::block_signals({SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGPIPE});

  // Nothing is written to it: each end learns from it when the other's process has died.
  os::Pipe lifeline;
  const os::Subreaper descendants;
  const pid_t pid = ::fork();
  if (pid < 0) os::throw_errno("cannot make a process");

  if (pid == 0) {
    ::prctl(PR_SET_NAME, "muster-worker");
    ::setpgid(0, 0);  // So that no one signal can hit both.
    lifeline.write_end.reset();
    run_worker(std::move(lifeline.read_end));
    return 0;
  }

  ::prctl(PR_SET_NAME, "muster-keeper");
  os::ChildProcess worker(pid);
  lifeline.read_end.reset();
  await_hangup(STDIN_FILENO, lifeline.write_end.get());
  return worker.end(kWorkerPatience).shell_status();
}

}  // namespace muster::launcher
