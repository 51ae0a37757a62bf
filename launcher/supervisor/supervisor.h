#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "launcher/plan/plan.h"
#include "launcher/supervisor/events.h"
#include "launcher/supervisor/failure.h"

namespace muster::launcher {

/// For the next agent to connect, for the network to be found, and for a port to be reserved.
inline constexpr std::chrono::seconds kAnswerTime{60};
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
///     Connecting -> Preparing -> Reserving -> Running -> Settling -> Stopping -> Killing -> Flushing -> Done
///         ^          (once)                                                         |
///         +------------------------------- BackingOff <-----------------------------+
///
/// If all ranks have succeeded and left processes behind, Finishing and Lingering come after Settling.
/// An attempt is over, in whatever phase, as soon as no host has any of its processes.
class Supervisor {
 public:
  Supervisor(std::vector<std::string> host_names, Policy policy);

  /// The first event must be event::Launched.
  [[nodiscard]] std::vector<Action> handle(const Event& event, Time now);

  /// When event::TimePassed is due. There is no deadline only while ranks are at work, and while the output
  /// of a job that nobody has interrupted waits for its reader.
  std::optional<Time> deadline() const;

 private:
  enum class Phase {
    Connecting,
    Preparing,
    Reserving,
    Running,
    Settling,
    Finishing,
    Lingering,
    Stopping,
    Killing,
    BackingOff,
    Flushing,
    Done
  };
  /// A Silent one has been started and has not answered, so no other can take its place.
  enum class Agent { Absent, Queued, Connecting, Silent, Idle, Busy, Unneeded };

  struct Interruption {
    /// What the ranks are sent.
    int signal;
    int status;
    Time grace_end;
  };

  void on(event::Launched);
  void on(const event::Heard& heard);
  void on(const event::AgentLost& lost);
  void on(const event::Prepared& prepared);
  void on(const event::Refused& refused);
  void on(event::Signalled signalled);
  void on(event::OutputClosed);
  void on(event::OutputFlushed flushed);
  void on(event::TimePassed);

  void on(std::size_t host, const cluster::Ready&);
  void on(std::size_t host, const cluster::PortReserved& reserved);
  void on(std::size_t host, const cluster::StartFailed& failed);
  void on(std::size_t host, const cluster::RankEnded& ended);
  void on(std::size_t host, cluster::Idle);
  void on(std::size_t host, cluster::Cancelled);
  void on(std::size_t host, cluster::MpiStarted);
  void on(std::size_t host, const cluster::MpiAborted& aborted);
  void on(std::size_t host, const cluster::MpiServerLost& lost);
  /// Input, output, probes and fences call for no decision.
  void on(std::size_t, const auto&) {}

  void begin_attempt();
  void go_on_connecting();
  void give_up_connecting();
  void reserve_port();
  void fail(Failure failure);
  void interrupt(const std::string& reason, int signal, int status);
  void hurry();
  void clear_up();
  void stop_ranks(int signal, std::chrono::milliseconds patience);
  void kill_ranks();
  void give_up_on_hosts();
  void end_attempt();
  void restart();
  void finish(int status);
  void exit();

  /// Whether ranks are running, and none has been told to end.
  bool undisturbed() const { return phase_ >= Phase::Running && phase_ < Phase::Stopping; }
  void enter(Phase phase, std::optional<std::chrono::nanoseconds> limit = std::nullopt);
  void set_agent(std::size_t host, Agent state);
  void say(const std::string& text);
  void tell(std::size_t host, const cluster::ToAgent& message);
  void tell_busy_agents(const cluster::ToAgent& message);
  const std::string& name_of(std::size_t host) const { return host_names_[host]; }
  const std::string& first_host_in(Agent state) const;

  std::vector<std::string> host_names_;
  Policy policy_;
  std::optional<event::Prepared> layout_;
  std::optional<Time> time_limit_;

  Phase phase_ = Phase::Connecting;
  std::optional<Time> deadline_;
  std::vector<Agent> agents_;
  std::deque<std::size_t> queued_;
  std::vector<Absence> absent_;
  int connecting_agents_ = 0;
  int busy_agents_ = 0;

  /// Counted from 0, so it is also the number of restarts so far.
  int attempt_ = 0;
  Time attempt_start_;
  int running_ranks_ = 0;
  std::optional<Failure> first_cause_;
  bool uses_mpi_ = false;
  /// What it would mean, if this turns out to be an MPI job, that a rank has ended without joining it.
  std::optional<Failure> deserter_;
  std::chrono::milliseconds back_off_{0};
  std::optional<Interruption> interruption_;
  int status_ = 0;

  // Valid during handle().
  Time now_;
  std::vector<Action> actions_;
};

}  // namespace muster::launcher
