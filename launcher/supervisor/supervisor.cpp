#include "launcher/supervisor/supervisor.h"

#include <algorithm>
#include <csignal>
#include <numeric>
#include <utility>

#include "launcher/exit_statuses.h"
#include "launcher/words.h"

namespace muster::launcher {
namespace {

constexpr std::chrono::milliseconds kShortestBackOff{500};
constexpr std::chrono::milliseconds kLongestBackOff{30'000};
/// After an attempt that lasted this long, the next restart is again at once.
constexpr std::chrono::minutes kHealthyRun{10};

}  // namespace

Supervisor::Supervisor(std::vector<std::string> host_names, Policy policy)
    : host_names_(std::move(host_names)), policy_(policy), agents_(host_names_.size(), Agent::Absent) {}

std::optional<Time> Supervisor::deadline() const {
  if (!time_limit_ || interruption_ || phase_ >= Phase::Flushing) return deadline_;
  return std::min(*time_limit_, deadline_.value_or(Time::max()));
}

std::vector<Action> Supervisor::handle(const Event& event, Time now) {
  now_ = now;
  if (phase_ != Phase::Done) std::visit([this](const auto& content) { on(content); }, event);
  return std::exchange(actions_, {});
}

void Supervisor::on(event::Launched) {
  if (policy_.timeout) time_limit_ = now_ + *policy_.timeout;
  begin_attempt();
}

void Supervisor::on(const event::Heard& heard) {
  if (phase_ == Phase::Flushing && !std::holds_alternative<cluster::Cancelled>(heard.message)) return;
  std::visit([&](const auto& message) { on(heard.host, message); }, heard.message);
}

void Supervisor::on(const event::AgentLost& lost) {
  const Agent was = agents_[lost.host];
  if (phase_ == Phase::Flushing || was == Agent::Unneeded || was == Agent::Absent || was == Agent::Silent)
    return;
  set_agent(lost.host, Agent::Absent);
  if (phase_ == Phase::Connecting) {
    absent_.push_back(lost);
    go_on_connecting();
  } else if (was == Agent::Busy || phase_ == Phase::Preparing || phase_ == Phase::Reserving) {
    fail(Failure::of_agent(layout_ ? Failure::Kind::Crash : Failure::Kind::Fatal, name_of(lost.host),
                           lost.how));
  }
}

void Supervisor::on(const event::Prepared& prepared) {
  if (phase_ != Phase::Preparing) return;
  layout_ = prepared;
  for (std::size_t host = 0; host < agents_.size(); ++host) {
    if (prepared.rank_counts[host] == 0) set_agent(host, Agent::Unneeded);
  }
  reserve_port();
}

void Supervisor::on(const event::Refused& refused) {
  if (phase_ != Phase::Preparing) return;
  for (const std::string& line : refused.lines) actions_.emplace_back(action::Report{line, std::nullopt});
  finish(refused.status);
}

void Supervisor::on(event::Signalled signalled) {
  const int signal = signalled.signal;
  if (signal == SIGUSR1 || signal == SIGUSR2) {
    if (busy_agents_ == 0) say("got " + os::signal_name(signal) + ", but no rank is running to take it");
    return tell_busy_agents(cluster::Notify{signal});
  }
  if (!interruption_) return interrupt("got " + os::signal_name(signal), signal, 128 + signal);
  if (signal == SIGINT) hurry();
}

void Supervisor::on(event::OutputClosed) {
  if (!interruption_) interrupt("the reader of the output has gone", SIGTERM, 128 + SIGPIPE);
}

void Supervisor::on(event::OutputFlushed flushed) {
  if (!flushed.whole && status_ == 0) status_ = kExitOutputLost;
  exit();
}

void Supervisor::on(event::TimePassed) {
  if (!deadline() || now_ < *deadline()) return;
  if (!deadline_ || now_ < *deadline_) {
    const std::string reason = "the job has reached its time limit of " + in_seconds(*policy_.timeout);
    return interrupt(reason, SIGTERM, kExitTimedOut);
  }
  const std::string in_time = "within " + in_seconds(kAnswerTime);
  switch (phase_) {
    case Phase::Connecting: return give_up_connecting();
    case Phase::Preparing:
      return fail({Failure::Kind::Fatal, "the hosts did not find each other " + in_time, kExitHostLost});
    case Phase::Reserving:
      return fail(
          Failure::of_agent(Failure::Kind::Fatal, name_of(layout_->master), "did not answer " + in_time));
    case Phase::Settling: return first_cause_ ? stop_ranks(SIGTERM, kTerminateTime) : clear_up();
    case Phase::Finishing:
      say("the ranks have ended, but processes that they started still hold their output; waiting for up "
          "to " +
          in_seconds(policy_.grace));
      return enter(Phase::Lingering, policy_.grace);
    case Phase::Lingering:
    case Phase::Stopping: return kill_ranks();
    case Phase::Killing: return give_up_on_hosts();
    case Phase::BackingOff: return begin_attempt();
    case Phase::Flushing: return exit();
    case Phase::Running:
    case Phase::Done: return;
  }
}

void Supervisor::on(std::size_t host, const cluster::Ready&) {
  if (phase_ != Phase::Connecting || agents_[host] != Agent::Connecting) return;
  set_agent(host, Agent::Idle);
  go_on_connecting();
}

void Supervisor::on(std::size_t, const cluster::PortReserved& reserved) {
  if (phase_ != Phase::Reserving || reserved.attempt != attempt_) return;
  for (std::size_t host = 0; host < agents_.size(); ++host) {
    if (agents_[host] == Agent::Unneeded) continue;
    set_agent(host, Agent::Busy);
    actions_.emplace_back(action::StartRanks{host, attempt_, reserved.port});
  }
  running_ranks_ = std::reduce(layout_->rank_counts.begin(), layout_->rank_counts.end());
  uses_mpi_ = false;
  deserter_.reset();
  enter(Phase::Running);
}

void Supervisor::on(std::size_t host, const cluster::StartFailed& failed) {
  if (phase_ == Phase::BackingOff) return;
  fail({Failure::Kind::Fatal, "cannot start on " + name_of(host) + ": " + failed.reason, failed.status});
}

void Supervisor::on(std::size_t host, const cluster::RankEnded& ended) {
  if (agents_[host] != Agent::Busy) return;
  --running_ranks_;
  const os::ExitStatus status{ended.code, ended.signal};
  const bool as_told =
      phase_ == Phase::Killing || (interruption_ && status.shell_status() == 128 + interruption_->signal);
  if (!status.success() && !as_told) return fail(Failure::of_rank(ended.rank, name_of(host), status));
  // The other ranks of an MPI job would wait for this one for ever.
  if (status.success() && ended.mpi != cluster::MpiState::Finalized && undisturbed()) {
    const bool joined = ended.mpi == cluster::MpiState::Started;
    deserter_ = Failure::of_rank(
        Failure::Kind::Suspect, ended.rank, name_of(host),
        joined ? "exited without MPI_Finalize" : "exited without the MPI_Init that others called", 1);
    if (uses_mpi_ || joined) return fail(*deserter_);
  }
  if (running_ranks_ == 0 && phase_ == Phase::Running) {
    enter(Phase::Settling, kSettleTime);  // For whatever the ranks have left running.
  }
}

void Supervisor::on(std::size_t host, cluster::MpiStarted) {
  if (agents_[host] != Agent::Busy) return;
  uses_mpi_ = true;
  if (deserter_ && phase_ == Phase::Running) fail(*deserter_);
}

void Supervisor::on(std::size_t host, const cluster::MpiAborted& aborted) {
  if (agents_[host] != Agent::Busy) return;
  const int status = aborted.code & 0xff;
  fail(Failure::of_rank(Failure::Kind::Abort, aborted.rank, name_of(host),
                        "called MPI_Abort with the code " + std::to_string(aborted.code),
                        status != 0 ? status : 1));
}

void Supervisor::on(std::size_t host, const cluster::MpiServerLost& lost) {
  if (agents_[host] != Agent::Busy) return;
  fail({Failure::Kind::Crash, "the PMIx server on " + name_of(host) + " " + lost.how, kExitHostLost});
}

void Supervisor::on(std::size_t host, cluster::Idle) {
  if (agents_[host] != Agent::Busy) return;
  set_agent(host, Agent::Idle);
  if (busy_agents_ == 0) end_attempt();
}

void Supervisor::on(std::size_t host, cluster::Cancelled) {
  if (!interruption_)
    interrupt("Slurm has sent SIGTERM to the job on " + name_of(host), SIGTERM, 128 + SIGTERM);
}

void Supervisor::begin_attempt() {
  attempt_start_ = now_;
  for (std::size_t host = 0; host < agents_.size(); ++host) {
    if (agents_[host] != Agent::Absent) continue;
    set_agent(host, Agent::Queued);
    queued_.push_back(host);
  }
  go_on_connecting();
}

// It waits for all agents, even if one has failed, so that the user hears of all that is wrong at once.
void Supervisor::go_on_connecting() {
  action::SpawnAgents spawn;
  for (; !queued_.empty() && connecting_agents_ < policy_.concurrent_starts; queued_.pop_front()) {
    set_agent(spawn.hosts.emplace_back(queued_.front()), Agent::Connecting);
  }
  if (!spawn.hosts.empty()) actions_.emplace_back(std::move(spawn));
  enter(Phase::Connecting, kAnswerTime);
  if (connecting_agents_ > 0) return;

  const std::vector<Absence> absent = std::exchange(absent_, {});
  if (!layout_) {
    actions_.emplace_back(action::Prepare{absent});
    enter(Phase::Preparing, kAnswerTime);
  } else if (!absent.empty()) {
    const bool silent = std::ranges::count(agents_, Agent::Silent) > 0;
    fail(Failure::of_agent(silent ? Failure::Kind::Fatal : Failure::Kind::Crash, name_of(absent.front().host),
                           absent.front().how));
  } else {
    reserve_port();
  }
}

void Supervisor::give_up_connecting() {
  for (std::size_t host = 0; host < agents_.size(); ++host) {
    if (agents_[host] != Agent::Connecting) continue;
    set_agent(host, Agent::Silent);
    absent_.push_back({host, "did not answer within " + in_seconds(kAnswerTime)});
  }
  go_on_connecting();
}

void Supervisor::reserve_port() {
  tell(layout_->master, cluster::ReservePort{attempt_});
  enter(Phase::Reserving, kAnswerTime);
}

void Supervisor::fail(Failure failure) {
  // Once ranks have been signalled, how they end says nothing about the first cause.
  const bool crashed = failure.kind == Failure::Kind::Crash;
  if (!first_cause_ || (undisturbed() && failure.explains(*first_cause_))) first_cause_ = std::move(failure);

  if (busy_agents_ == 0) {
    end_attempt();
  } else if (undisturbed() && crashed) {
    stop_ranks(SIGTERM, kTerminateTime);
  } else if (phase_ == Phase::Running) {
    enter(Phase::Settling, kSettleTime);
  }
}

void Supervisor::interrupt(const std::string& reason, int signal, int status) {
  interruption_ = {signal, status, undisturbed() ? now_ + policy_.grace : now_};
  const std::string how =
      undisturbed() ? "the ranks have " + in_seconds(policy_.grace) + " to end" : "stopping";
  const char* hint = undisturbed() && signal == SIGINT ? " (Ctrl-C again ends them at once)" : "";
  say(reason + "; " + how + hint);
  // Whoever signals all processes of a job may reach a rank first.
  if (first_cause_ && first_cause_->status == 128 + signal) first_cause_.reset();

  if (undisturbed()) {
    stop_ranks(signal, policy_.grace);
  } else if (phase_ == Phase::Killing || phase_ == Phase::Flushing) {
    if (phase_ == Phase::Flushing && status_ == 0) status_ = status;
    enter(phase_, kHurriedTime);
  } else if (phase_ != Phase::Stopping) {
    finish(status);
  }
}

void Supervisor::hurry() {
  interruption_->grace_end = now_;
  if (phase_ == Phase::Stopping) kill_ranks();
  if (phase_ == Phase::Flushing) exit();
}

// What is left may be a filter, such as tee, that has not written all of the ranks' output yet.
void Supervisor::clear_up() {
  tell_busy_agents(cluster::Finish{});
  enter(Phase::Finishing, kTerminateTime);
}

void Supervisor::stop_ranks(int signal, std::chrono::milliseconds patience) {
  tell_busy_agents(cluster::Stop{signal});
  enter(Phase::Stopping, patience);
}

void Supervisor::kill_ranks() {
  if (interruption_ || phase_ == Phase::Lingering) say("killing what is left of the job");
  tell_busy_agents(cluster::Kill{});
  enter(Phase::Killing, interruption_ ? kHurriedTime : kKillTime);
}

// No restart follows, since it could run beside what is left of this attempt.
void Supervisor::give_up_on_hosts() {
  const Failure stuck = Failure::of_agent(Failure::Kind::Fatal, first_host_in(Agent::Busy),
                                          "has not confirmed that its processes are gone after SIGKILL");
  if (first_cause_) actions_.emplace_back(action::Report{first_cause_->description, first_cause_->rank});
  actions_.emplace_back(action::Report{stuck.description, std::nullopt});
  finish(interruption_ ? interruption_->status : first_cause_.value_or(stuck).status);
}

void Supervisor::end_attempt() {
  const std::optional<Failure> cause = std::exchange(first_cause_, std::nullopt);
  if (!cause) return finish(interruption_ ? interruption_->status : 0);

  const auto report = [&](const std::string& outcome) {
    actions_.emplace_back(action::Report{cause->description + outcome, cause->rank});
  };
  if (interruption_ || policy_.max_restarts == 0) {
    report("");
  } else if (cause->kind == Failure::Kind::Fatal) {
    report("; a restart cannot help");
  } else if (attempt_ == policy_.max_restarts) {
    report("; giving up after " + std::to_string(attempt_) + (attempt_ == 1 ? " restart" : " restarts"));
  } else {
    if (now_ - attempt_start_ >= kHealthyRun) back_off_ = {};
    report("; restarting (" + std::to_string(attempt_ + 1) + " of " + std::to_string(policy_.max_restarts) +
           ")" + (back_off_.count() > 0 ? " in " + in_seconds(back_off_) : ""));
    return restart();
  }
  finish(interruption_ ? interruption_->status : cause->status);
}

void Supervisor::restart() {
  ++attempt_;
  if (back_off_.count() > 0) {
    enter(Phase::BackingOff, back_off_);
  } else {
    begin_attempt();
  }
  back_off_ = std::clamp(2 * back_off_, kShortestBackOff, kLongestBackOff);
}

void Supervisor::finish(int status) {
  status_ = status;
  actions_.emplace_back(action::FlushOutput{});
  enter(Phase::Flushing);
  if (interruption_) deadline_ = std::max(interruption_->grace_end, now_ + kHurriedTime);
}

void Supervisor::exit() {
  actions_.emplace_back(action::Exit{status_});
  enter(Phase::Done);
}

void Supervisor::enter(Phase phase, std::optional<std::chrono::nanoseconds> limit) {
  phase_ = phase;
  deadline_ = limit ? std::optional(now_ + *limit) : std::nullopt;
}

void Supervisor::set_agent(std::size_t host, Agent state) {
  const auto tally = [this](Agent agent, int change) {
    if (agent == Agent::Connecting) connecting_agents_ += change;
    if (agent == Agent::Busy) busy_agents_ += change;
  };
  tally(std::exchange(agents_[host], state), -1);
  tally(state, +1);
}

void Supervisor::say(const std::string& text) { actions_.emplace_back(action::Say{text}); }

void Supervisor::tell(std::size_t host, const cluster::ToAgent& message) {
  actions_.emplace_back(std::in_place_type<action::Send>, host, message);
}

void Supervisor::tell_busy_agents(const cluster::ToAgent& message) {
  for (std::size_t host = 0; host < agents_.size(); ++host) {
    if (agents_[host] == Agent::Busy) tell(host, message);
  }
}

const std::string& Supervisor::first_host_in(Agent state) const {
  return name_of(std::ranges::find(agents_, state) - agents_.begin());
}

}  // namespace muster::launcher
