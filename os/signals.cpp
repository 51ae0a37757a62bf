#include "os/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

namespace muster::os {
namespace {

sigset_t set_of(const std::vector<int>& signals) {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int signal : signals) ::sigaddset(&set, signal);
  return set;
}

}  // namespace

void mask_signals(const std::vector<int>& signals) {
  const sigset_t set = set_of(signals);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
}

void block_signals(const std::vector<int>& signals) {
  mask_signals(signals);
  // While SIGCHLD is ignored, blocked or not, the kernel discards the children's exit statuses.
  for (const int signal : signals) std::signal(signal, SIG_DFL);
}

bool is_ignored(int signal) {
  struct sigaction action{};
  return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

void succumb_to(int signal) {
  const sigset_t set = set_of({signal});
  std::raise(signal);
  ::pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
}

FileDescriptor open_signal_queue(const std::vector<int>& signals) {
  block_signals(signals);
  const sigset_t set = set_of(signals);
  FileDescriptor queue(::signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!queue) throw_errno("cannot listen for signals");
  return queue;
}

std::optional<Signal> take_signal(int queue) {
  signalfd_siginfo info{};
  if (::read(queue, &info, sizeof info) <= 0) return std::nullopt;
  return Signal{static_cast<int>(info.ssi_signo), static_cast<pid_t>(info.ssi_pid)};
}

bool await_signal(int signal, std::chrono::steady_clock::time_point deadline) {
  const sigset_t set = set_of({signal});
  while (true) {
    const std::chrono::nanoseconds left = deadline - std::chrono::steady_clock::now();
    if (left.count() <= 0) return false;
    const auto seconds = std::chrono::floor<std::chrono::seconds>(left);
    const timespec timeout{seconds.count(), (left - seconds).count()};
    if (::sigtimedwait(&set, nullptr, &timeout) == signal) return true;
  }
}

}  // namespace muster::os
