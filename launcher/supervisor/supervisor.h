#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "launcher/plan/plan.h"
#include "launcher/supervisor/events.h"
#include "launcher/supervisor/failure.h"

namespace muster::launcher {

/// For agents to start, and for a port to be reserved.
inline constexpr std::chrono::seconds kAnswerTime{30};
/// For ranks to finish their last words, and for the true first cause to show, before any is signalled.
inline constexpr std::chrono::milliseconds kSettleTime{200};
/// From SIGTERM to SIGKILL after a failure.
inline constexpr std::chrono::seconds kTerminateTime{2};
/// From SIGKILL until a host is given up. Freeing much GPU or pinned memory is slow.
inline constexpr std::chrono::seconds kKillTime{60};
/// For any wait after the grace period, when the user wants the job gone.
inline constexpr std::chrono::seconds kHurriedTime{2};

/// Makes all decisions about a job: events and the time go in, and actions come out. It makes no system
/// call, and an event costs constant time unless its answer concerns every host.
///
///     Connecting -> Reserving -> Running -> Settling -> Stopping -> Killing -> Flushing -> Done
///         ^                                                            |
///         +------------------------- BackingOff <----------------------+
///
/// An attempt is over, in whatever phase, as soon as no host has any of its processes.
class Supervisor {
 public:
  /// `placement` must outlive the supervisor.
  Supervisor(const Placement& placement, Policy policy);

  /// The first event must be event::Launched.
  [[nodiscard]] std::vector<Action> handle(const Event& event, Time now);

  /// When event::TimePassed is due. There is no deadline only while ranks are at work, and while the output
  /// of a job that nobody has interrupted waits for its reader.
  std::optional<Time> deadline() const { return deadline_; }

 private:
  enum class Phase {
    Connecting,
    Reserving,
    Running,
    Settling,
    Stopping,
    Killing,
    BackingOff,
    Flushing,
    Done
  };
  enum class Agent { Absent, Connecting, Idle, Busy };

  struct Interruption {
    /// What the ranks are sent.
    int signal;
    int status;
    Time grace_end;
  };

  void on(event::Launched);
  void on(const event::Heard& heard);
  void on(const event::AgentLost& lost);
  void on(event::Signalled signalled);
  void on(event::OutputClosed);
  void on(event::OutputFlushed flushed);
  void on(event::TimePassed);

  void on(std::size_t host, cluster::Ready);
  void on(std::size_t host, const cluster::PortReserved& reserved);
  void on(std::size_t host, const cluster::StartFailed& failed);
  void on(std::size_t host, const cluster::RankEnded& ended);
  void on(std::size_t host, cluster::Idle);
  /// Input and output call for no decision.
  void on(std::size_t, const auto&) {}

  void begin_attempt();
  void reserve_port_if_connected();
  void fail(Failure failure);
  void interrupt(const std::string& reason, int signal, int status);
  void hurry();
  void stop_ranks(int signal, std::chrono::milliseconds patience);
  void kill_ranks();
  void give_up_on_hosts();
  void end_attempt();
  void restart();
  void finish(int status);
  void exit();

  void enter(Phase phase, std::optional<std::chrono::nanoseconds> limit = std::nullopt);
  void set_agent(std::size_t host, Agent state);
  void tell(std::size_t host, const cluster::ToAgent& message);
  void tell_busy_agents(const cluster::ToAgent& message);
  const std::string& name_of(std::size_t host) const { return placement_.hosts[host].name; }
  const std::string& first_host_in(Agent state) const;

  const Placement& placement_;
  Policy policy_;

  Phase phase_ = Phase::Connecting;
  std::optional<Time> deadline_;
  std::vector<Agent> agents_;
  int connecting_agents_ = 0;
  int busy_agents_ = 0;

  /// Counted from 0, so it is also the number of restarts so far.
  int attempt_ = 0;
  Time attempt_start_;
  int running_ranks_ = 0;
  std::optional<Failure> first_cause_;
  std::chrono::milliseconds back_off_{0};
  std::optional<Interruption> interruption_;
  int status_ = 0;

  // Valid during handle().
  Time now_;
  std::vector<Action> actions_;
};

}  // namespace muster::launcher
