#include "launcher/agent/worker.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <system_error>
#include <utility>

#include <muster/error.h>

#include "launcher/agent/output_relay.h"
#include "launcher/agent/port_reservation.h"
#include "launcher/agent/rank_launcher.h"
#include "launcher/agent/rank_processes.h"
#include "launcher/exit_statuses.h"
#include "launcher/io/link.h"
#include "os/signals.h"
#include "os/subreaper.h"

namespace muster::launcher {
namespace {

/// The link gets copies of stdin and stdout, so that they stay open until the last descendant is gone.
os::FileDescriptor duplicate(int fd) {
  os::FileDescriptor copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) os::throw_errno("cannot open the link");
  return copy;
}

class Worker {
 public:
  explicit Worker(os::FileDescriptor lifeline) : lifeline_(loop_, std::move(lifeline)) {}

  void run() {
    lifeline_.when_readable([this] { loop_.stop(); });
    watch_children();
    link_.send(cluster::Ready{});
    loop_.run();
  }

 private:
  LinkToSupervisor::Handlers link_handlers() {
    return {.on_message =
                [this](const cluster::ToAgent& message) {
                  std::visit([this](const auto& content) { on(content); }, message);
                },
            .on_close =
                [this](const std::optional<std::string>& fault) {
                  if (fault) throw Error("the agent's link broke: " + *fault);
                  loop_.stop();
                }};
  }

  void on(const cluster::ReservePort& request) {
    try {
      port_ = PortReservation();  // The old one is still held, so the new one differs.
      link_.send(cluster::PortReserved{request.attempt, port_->port()});
    } catch (const std::system_error& error) {
      link_.send(cluster::StartFailed{kExitNoResources, error.what()});
    }
  }

  void on(const cluster::Start& start) {
    ranks_.emplace(descendants_);
    try {
      start_ranks(start);
    } catch (const std::system_error& error) {
      link_.send(explain_start_failure(error, start));
      // Finding the processes to kill takes a descriptor, and perhaps none is left.
      output_.drain();
      on(cluster::Kill{});
    }
  }

  void on(const cluster::Notify& notify) {
    if (ranks_) ranks_->notify(notify.signal);
  }

  void on(const cluster::Stop& stop) {
    if (ranks_) ranks_->stop(stop.signal);
    check_for_end();
  }

  void on(cluster::Kill) {
    if (ranks_) ranks_->kill();
    check_for_end();
  }

  void on(const cluster::Input& input) {
    if (input.bytes.empty()) input_.reset();
    if (input_) input_->write(input.bytes);
  }

  void on(const cluster::OutputTaken& taken) { output_.acknowledge(taken.stream); }

  void start_ranks(const cluster::Start& start) {
    RankLauncher launcher(start, descriptor_limit_);
    for (int local_rank = 0; std::cmp_less(local_rank, start.ranks.size()); ++local_rank) {
      const int rank = start.ranks[local_rank];
      StartedRank started = launcher.start(local_rank);
      ranks_->add(rank, started.pid);
      output_.add(rank, cluster::Stream::Stdout, std::move(started.out));
      output_.add(rank, cluster::Stream::Stderr, std::move(started.err));
      if (started.in) {
        const auto ask_for_more = [this] { link_.send(cluster::InputWanted{}); };
        input_.emplace(loop_, std::move(started.in), ask_for_more);
        ask_for_more();
      }
    }
  }

  void watch_children() {
    child_signals_.when_readable([this] {
      if (const auto signal = os::take_signal(child_signals_.fd())) reap(signal->sender);
      watch_children();
    });
  }

  /// If several ranks have ended, `first` leads: the others may have died of its death.
  void reap(pid_t first) {
    while (const auto child = descendants_.reap(first)) {
      if (const std::optional<int> rank = ranks_ ? ranks_->remove(child->pid) : std::nullopt) {
        link_.send(cluster::RankEnded{*rank, child->status.code, child->status.signal});
      }
    }
    check_for_end();
  }

  void check_for_end() {
    if (!ranks_ || !ranks_->sweep()) return;
    ranks_.reset();
    input_.reset();
    output_.drain();
    link_.send(cluster::Idle{});
  }

  os::Subreaper descendants_;
  /// The user's limit, which the ranks get back. The worker itself needs two descriptors for each of them.
  rlimit descriptor_limit_ = os::raise_descriptor_limit();
  EventLoop loop_;
  Watch lifeline_;
  Watch child_signals_{loop_, os::open_signal_queue({SIGCHLD})};
  LinkToSupervisor link_{loop_, {duplicate(STDIN_FILENO), duplicate(STDOUT_FILENO)}, link_handlers()};
  OutputRelay output_{loop_, link_};
  std::optional<PortReservation> port_;
  /// Empty while the agent is idle.
  std::optional<RankProcesses> ranks_;
  /// Rank 0's stdin.
  std::optional<Outlet> input_;
};

}  // namespace

void run_worker(os::FileDescriptor lifeline) { Worker(std::move(lifeline)).run(); }

}  // namespace muster::launcher
