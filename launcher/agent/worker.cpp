#include "launcher/agent/worker.h"

#include <csignal>
#include <optional>
#include <system_error>
#include <utility>

#include <muster/error.h>

#include "launcher/agent/output_relay.h"
#include "launcher/agent/rank_launcher.h"
#include "launcher/agent/rank_processes.h"
#include "launcher/exit_statuses.h"
#include "launcher/network/doorway.h"
#include "launcher/network/knock.h"
#include "launcher/network/port_reservation.h"
#include "os/process.h"
#include "os/signals.h"
#include "os/subreaper.h"
#include "os/tcp.h"

namespace muster::launcher {
namespace {

constexpr std::chrono::seconds kProbeTime{10};
/// Once one address has answered, for another that all hosts may share.
constexpr std::chrono::milliseconds kProbeLinger{300};

class Worker {
 public:
  Worker(ByteStream link, os::FileDescriptor lifeline, const std::vector<int>& signals)
      : lifeline_(loop_, std::move(lifeline)),
        signals_(loop_, os::open_signal_queue(signals)),
        link_(loop_, std::move(link), link_handlers()) {}

  void run() {
    lifeline_.when_readable([this] { close(); });
    watch_signals();
    loop_.run();
    if (fault_) throw Error("the agent's link broke: " + *fault_);
  }

 private:
  LinkToSupervisor::Handlers link_handlers() {
    return {.on_message = [this](const cluster::ToAgent& message) { obey(message); },
            .on_close =
                [this](const std::optional<std::string>& fault) {
                  fault_ = fault;
                  close();
                }};
  }

  void obey(const cluster::ToAgent& message) {
    try {
      if (!closing_) std::visit([this](const auto& content) { on(content); }, message);
    } catch (const std::system_error& error) {
      link_.send(cluster::StartFailed{{kExitNoResources, error.what()}});
    }
  }

  void on(const cluster::Assign& job) { link_.send(launcher_.emplace(job, descriptor_limit_).survey()); }

  void on(const cluster::OpenBeacon& request) {
    beacon_.emplace(loop_, os::kAllInterfaces, reserve_port(), Doorway::Rules{.greeting = request.token});
    link_.send(cluster::BeaconOpened{beacon_->port()});
  }

  // It blocks, but there is nothing else to do yet.
  void on(const cluster::Probe& probe) {
    cluster::Probed probed;
    for (const os::FileDescriptor& socket :
         knock(probe.addresses, probe.port, probe.token, kProbeTime, kProbeLinger)) {
      probed.sources.push_back(socket ? os::address_of(socket.get()) : "");
    }
    link_.send(probed);
  }

  void on(const cluster::ReservePort& request) {
    link_.send(cluster::PortReserved{request.attempt, reserve_port()});
  }

  void on(const cluster::Start& start) {
    ranks_.emplace(descendants_);
    int local_rank = 0;
    try {
      pmix_.emplace(loop_, start, launcher_.value().variables_of(start.ranks.at(0).program),
                    [this](const cluster::FromAgent& message) { link_.send(message); });
      for (; local_rank < std::ssize(start.ranks); ++local_rank) {
        adopt(start.ranks[local_rank].rank, launcher_.value().start(start, local_rank, *pmix_));
      }
    } catch (const std::system_error& error) {
      link_.send(cluster::StartFailed{launcher_->explain(error, start.ranks.at(local_rank).program)});
      // Finding the processes to kill takes a descriptor, and perhaps none is left.
      output_.drain();
      on(cluster::Kill{});
    }
  }

  void on(const cluster::Notify& notify) {
    if (ranks_) ranks_->notify(notify.signal);
  }

  void on(cluster::Finish) {
    if (ranks_) output_.when_closed([this] { on(cluster::Kill{}); });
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

  void on(cluster::Renew) {}
  void on(cluster::Hold) {}
  void on(cluster::ShowBacktrace) { link_.send(cluster::BacktraceShown{}); }

  void on(const cluster::RankMap& map) {
    if (pmix_) pmix_->on(map);
  }

  void on(const cluster::Fence& fence) {
    if (pmix_) pmix_->on(fence);
  }

  /// In a range, the old port is given up first, since it may be the only one. Otherwise the new one differs
  /// from it.
  std::uint16_t reserve_port() {
    const cluster::PortRange range = launcher_.value().job().ports;
    const std::uint16_t previous = port_ ? port_->port() : 0;
    beacon_.reset();
    if (range.first != 0) port_.reset();
    port_ = PortReservation(range, previous);
    return port_->port();
  }

  void adopt(int rank, StartedRank started) {
    ranks_->add(rank, started.pid);
    output_.add(rank, cluster::Stream::Stdout, std::move(started.out));
    if (started.err) output_.add(rank, cluster::Stream::Stderr, std::move(started.err));
    if (started.in) {
      const auto ask_for_more = [this] { link_.send(cluster::InputWanted{}); };
      input_.emplace(loop_, std::move(started.in), ask_for_more);
      ask_for_more();
    }
  }

  void watch_signals() {
    signals_.when_readable([this] {
      if (const auto signal = os::take_signal(signals_.fd())) on(*signal);
      watch_signals();
    });
  }

  void on(os::Signal signal) {
    switch (signal.number) {
      case SIGCHLD: return reap(signal.sender);
      case SIGTERM: return link_.send(cluster::Cancelled{});
      default: return on(cluster::Notify{signal.number});
    }
  }

  /// If several ranks have ended, `first` leads: the others may have died of its death.
  void reap(pid_t first) {
    while (const auto child = descendants_.reap(first)) {
      if (!ranks_ || !pmix_) continue;
      if (child->pid == pmix_->server()) pmix_->on_server_ended(child->status);
      if (const std::optional<int> rank = ranks_->remove(child->pid); rank && !closing_) {
        link_.send(
            cluster::RankEnded{*rank, child->status.code, child->status.signal, pmix_->state_of(*rank)});
      }
    }
    check_for_end();
  }

  // The PMIx server is not killed with the ranks: it removes the files that they leave, and ends by itself.
  void check_for_end() {
    if (!ranks_) return;
    const bool all_gone = ranks_->sweep(pmix_ ? pmix_->server() : -1);
    if (pmix_ && ranks_->are_done()) pmix_->stop();
    if (!all_gone) return;
    ranks_.reset();
    pmix_.reset();
    input_.reset();
    output_.drain();
    closing_ ? loop_.stop() : link_.send(cluster::Idle{});
  }

  /// The ranks' deaths are not reported then: the cause is the agent's own end.
  void close() {
    closing_ = true;
    ranks_ ? on(cluster::Kill{}) : loop_.stop();
  }

  os::Subreaper descendants_;
  /// The user's limit, which the ranks get back. The worker itself needs two descriptors for each of them.
  rlimit descriptor_limit_ = os::raise_descriptor_limit();
  EventLoop loop_;
  Watch lifeline_;
  Watch signals_;
  LinkToSupervisor link_;
  OutputRelay output_{loop_, link_};
  std::optional<RankLauncher> launcher_;
  std::optional<PortReservation> port_;
  std::optional<Doorway> beacon_;
  /// These two are empty while the agent is idle.
  std::optional<RankProcesses> ranks_;
  std::optional<pmix::Service> pmix_;
  /// The stdin of the rank that has one.
  std::optional<Outlet> input_;
  bool closing_ = false;
  std::optional<std::string> fault_;
};

}  // namespace

void run_worker(ByteStream link, os::FileDescriptor lifeline, std::vector<int> for_ranks) {
  for_ranks.push_back(SIGCHLD);
  Worker(std::move(link), std::move(lifeline), for_ranks).run();
}

}  // namespace muster::launcher
