#include "runtime/link/preemption.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>

#include "cluster/allocation_end.h"
#include "cluster/vitals.h"
#include "os/exit_status.h"

namespace muster::link {
namespace {

struct Trap {
  int signal;
  struct sigaction former{};
  std::atomic<bool> caught = false;
  /// A handler of the program's may in turn call the one that it has replaced, which is ours.
  std::atomic<bool> calling_former = false;

  bool was_fatal() const { return former.sa_handler == SIG_DFL; }
  bool was_handled() const { return !was_fatal() && former.sa_handler != SIG_IGN; }
};

/// Signals belong to the process, and so does this. The handler reads it without the mutex.
struct Traps {
  std::mutex mutex;
  std::array<Trap, 2> all{Trap{.signal = SIGTERM}, Trap{.signal = SIGUSR1}};
  std::atomic<int> watches = 0;
  std::atomic<bool> acted = false;
  std::atomic<pid_t> process = 0;
  std::atomic<const cluster::Vitals*> vitals = nullptr;
};

constinit Traps traps;

void end_process_by(int signal) {
  std::signal(signal, SIG_DFL);
  ::kill(::getpid(), signal);
}

bool is_held_back(int signal) {
  if (::getpid() != traps.process) return false;
  return traps.acted || (traps.watches > 0 && (signal != SIGTERM || traps.vitals.load()->abandoned == 0));
}

void note_signal(int signal, siginfo_t* details, void* context) {
  const int saved_errno = errno;
  Trap& trap = traps.all[signal == SIGTERM ? 0 : 1];
  if (is_held_back(signal)) {
    trap.caught = true;
  } else if (trap.was_fatal()) {
    end_process_by(signal);
  }
  if (trap.was_handled() && !trap.calling_former.exchange(true)) {
    (trap.former.sa_flags & SA_SIGINFO) != 0 ? trap.former.sa_sigaction(signal, details, context)
                                             : trap.former.sa_handler(signal);
    trap.calling_former = false;
  }
  errno = saved_errno;
}

bool is_set(const Trap& trap) {
  struct sigaction current{};
  ::sigaction(trap.signal, nullptr, &current);
  return current.sa_sigaction == note_signal;
}

void set(Trap& trap) {
  if (is_set(trap)) return;
  ::sigaction(trap.signal, nullptr, &trap.former);
  struct sigaction ours{};
  ours.sa_sigaction = note_signal;
  ours.sa_mask = trap.former.sa_mask;
  ours.sa_flags = SA_SIGINFO | SA_RESTART | (trap.former.sa_flags & SA_ONSTACK);
  ::sigaction(trap.signal, &ours, nullptr);
}

}  // namespace

PreemptionWatch::PreemptionWatch(int rank) {
  // A program of many short runs must not get a smaller margin with each.
  static const auto first_watch = cluster::AllocationEnd::Clock::now();
  cluster::Variables variables = cluster::process_variables();
  cluster::stated_time_left(variables);  // so that all ranks refuse alike
  if (rank == 0) allocation_ = std::make_unique<cluster::AllocationEnd>(std::move(variables), first_watch);

  const std::scoped_lock lock(traps.mutex);
  traps.vitals = &cluster::own_vitals();
  const bool forked = traps.process.exchange(::getpid()) != ::getpid();
  ++traps.watches;
  const bool afresh = traps.acted.exchange(false) || forked;
  for (Trap& trap : traps.all) {
    if (afresh) trap.caught = false;
    set(trap);
  }
}

PreemptionWatch::~PreemptionWatch() {
  const std::scoped_lock lock(traps.mutex);
  if (--traps.watches > 0 || traps.acted) return;
  const bool unwinding = std::uncaught_exceptions() > exceptions_ && ::getpid() == traps.process;
  for (Trap& trap : traps.all) {
    if (!is_set(trap)) continue;  // the program has put in a handler of its own since
    ::sigaction(trap.signal, &trap.former, nullptr);
    if (unwinding && trap.caught && trap.was_fatal()) end_process_by(trap.signal);
  }
}

std::optional<std::string> PreemptionWatch::reason(std::chrono::duration<double> needed) {
  for (const Trap& trap : traps.all) {
    if (trap.caught) return "got " + os::signal_name(trap.signal);
  }
  const auto left = allocation_ ? allocation_->closing(needed) : std::nullopt;
  if (!left) return std::nullopt;
  return "the allocation ends in " + std::to_string(static_cast<long>(left->count())) + " s";
}

std::optional<std::chrono::duration<double>> PreemptionWatch::time_left() const {
  return allocation_ ? allocation_->time_left() : std::nullopt;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it takes a watch to have set the traps
void PreemptionWatch::act() { traps.acted = true; }

}  // namespace muster::link
