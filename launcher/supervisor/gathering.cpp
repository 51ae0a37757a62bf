// The Supervisor's dealings with hosts: getting agents for an attempt, and losing them.
#include <utility>

#include "launcher/exit_statuses.h"
#include "launcher/supervisor/supervisor.h"
#include "launcher/words.h"

namespace muster::launcher {

void Supervisor::begin_attempt() {
  attempt_ = {.number = static_cast<int>(ledger_.attempts().size())};
  ledger_.begin_attempt(now_);
  if (policy_.discovers && attempt_.number == 0) return enter(Phase::Waiting, kShortageTime);
  gather(is_elastic() ? Roster::Call::Trusted : Roster::Call::Everyone);
}

void Supervisor::gather(Roster::Call whom) {
  attempt_.whom = whom;
  roster_.call(whom, /*awaited=*/true, now_);
  go_on_connecting();
}

void Supervisor::spawn_queued() {
  action::SpawnAgents spawn{roster_.take_queued()};
  if (!spawn.hosts.empty()) actions_.emplace_back(std::move(spawn));
}

// It waits for all agents, even if one has failed, so that the user hears of all that is wrong at once.
void Supervisor::go_on_connecting() {
  if (!roster_.awaits_any()) roster_.call(Roster::Call::Trusted, /*awaited=*/true, now_);  // spares, say
  spawn_queued();
  roster_.awaits_any() ? enter(Phase::Connecting, kAnswerTime) : prepare();
}

void Supervisor::give_up_connecting() {
  for (const std::size_t host : roster_.hosts_with(Agent::Connecting)) {
    actions_.emplace_back(action::Dismiss{host});
    roster_.lose(host, "did not answer within " + in_seconds(kAnswerTime), now_);
  }
  go_on_connecting();
}

void Supervisor::on(std::size_t host, const cluster::Ready& ready) {
  if (roster_.agent_of(host) != Agent::Connecting) return;
  // Such a host must not cost a running job a restart.
  if (is_elastic() && has_had_layout_ && !ready.obstacles.empty() && !ready.obstacles.front().empty()) {
    return dismiss(host, "cannot start: " + ready.obstacles.front().front().reason);
  }
  roster_.set_agent(host, Agent::Idle);
  if (phase_ == Phase::Connecting) return go_on_connecting();
  spawn_queued();
  if (phase_ == Phase::Outwaiting && roster_.all_clear() <= now_) reserve_port();
}

void Supervisor::prepare() {
  const std::vector<Absence> absent = roster_.absences();
  if (layout_ && !is_elastic()) {
    if (absent.empty()) return reserve_port();
    const auto& [host, how] = absent.front();
    return fail(Failure::of_agent(Failure::Kind::Crash, roster_.place_of(host), how));
  }
  const std::vector<int> before = std::exchange(offered_, roster_.offers(attempt_.whom, now_));
  if (layout_ && offered_ == before) return reserve_port();

  action::Prepare order{.hosts = {}, .absent = absent};
  for (std::size_t host = 0; host < offered_.size(); ++host) {
    if (offered_[host] > 0) order.hosts.push_back(host);
  }
  layout_.reset();
  actions_.emplace_back(std::move(order));
  enter(Phase::Preparing, kAnswerTime);
}

void Supervisor::on(const event::Prepared& prepared) {
  if (phase_ != Phase::Preparing) return;
  layout_ = prepared;
  has_had_layout_ = true;
  for (std::size_t host = 0; host < roster_.size(); ++host) {
    if (has_ranks(host)) continue;
    if (!is_elastic()) {
      roster_.unlist(host);
    } else if (roster_.slots_of(host) == 0 && roster_.is_connected(host)) {
      dismiss(host, "was given back");
    }
  }
  reserve_port();
}

void Supervisor::on(const event::Refused& refused) {
  if (phase_ != Phase::Preparing && phase_ != Phase::Waiting) return;
  if (refused.shortage && attempt_.whom == Roster::Call::Trusted) return gather(Roster::Call::Everyone);
  if (refused.shortage && policy_.discovers) return wait_for_hosts(joined(refused.lines, "; "));

  const bool may_pass = has_had_layout_ && refused.status == kExitHostLost;
  const Failure cause{may_pass ? Failure::Kind::Crash : Failure::Kind::Fatal, joined(refused.lines, "; "),
                      refused.status};
  if (has_had_layout_) return fail(cause);
  for (const std::string& line : refused.lines) report(line);
  ledger_.end_attempt(cause, now_);
  finish(refused.status);
}

void Supervisor::wait_for_hosts(const std::string& shortage) {
  if (!attempt_.shortage_end) {
    attempt_.shortage_end = now_ + kShortageTime;
    say(shortage + "; waiting for up to " + in_words(kShortageTime));
  }
  enter(Phase::Waiting, *attempt_.shortage_end - now_);
}

void Supervisor::on(const event::Listed& listed) {
  roster_.relist(listed);
  offered_.resize(roster_.size());
  if (phase_ == Phase::Waiting) gather(Roster::Call::Trusted);
}

void Supervisor::reserve_port() {
  if (const Time clear = roster_.all_clear(); clear > now_) {
    say("waiting for " + in_words(clear - now_) + ", until no rank can be left on a lost host");
    return enter(Phase::Outwaiting, clear - now_);
  }
  tell(layout_->master, cluster::ReservePort{attempt_.number});
  enter(Phase::Reserving, kAnswerTime);
}

bool Supervisor::has_ranks(std::size_t host) const {
  return layout_ && host < layout_->rank_counts.size() && layout_->rank_counts[host] > 0;
}

void Supervisor::on(std::size_t host, const cluster::StartFailed& failed) {
  const bool is_needed = !has_had_layout_ || has_ranks(host) || phase_ == Phase::Preparing;
  if (!is_needed) return dismiss(host, "cannot start: " + failed.reason);
  if (phase_ == Phase::BackingOff) return;
  const Failure::Place place = roster_.place_of(host);
  fail({Failure::Kind::Fatal,
        "cannot start on " + place.name + ": " + failed.reason,
        failed.status,
        {},
        place});
}

void Supervisor::on(const event::AgentLost& lost) {
  if (phase_ != Phase::Flushing && roster_.agent_of(lost.host) >= Agent::Connecting)
    lose(lost.host, lost.how);
}

void Supervisor::dismiss(std::size_t host, const std::string& how) {
  actions_.emplace_back(action::Dismiss{host});
  lose(host, how);
}

void Supervisor::lose(std::size_t host, const std::string& how, Failure::Kind kind) {
  const bool is_awaited = roster_.is_awaited(host);
  const bool is_missed = roster_.agent_of(host) == Agent::Busy ||
                         (phase_ == Phase::Preparing && !layout_ && offered_[host] > 0) ||
                         ((phase_ == Phase::Outwaiting || phase_ == Phase::Reserving) && has_ranks(host));
  roster_.lose(host, how, now_);
  if (is_missed) {
    fail(Failure::of_agent(has_had_layout_ || is_elastic() ? kind : Failure::Kind::Fatal,
                           roster_.place_of(host), how));
  } else if (phase_ == Phase::Connecting && is_awaited) {
    go_on_connecting();
  } else {
    spawn_queued();
  }
}

void Supervisor::give_up_on_silent(std::size_t host) {
  if (!roster_.is_connected(host)) return dismiss(host, "did not answer within " + in_seconds(kAnswerTime));
  const bool is_busy = roster_.agent_of(host) == Agent::Busy;
  const bool may_run_on = is_busy && roster_.has_no_lease(host);
  // Ranks that have failed since the silence began have failed of it.
  const std::optional<Failure>& cause = attempt_.first_cause;
  const bool is_echo =
      cause && cause->kind < Failure::Kind::Crash && attempt_.failed_at >= roster_.last_heard(host);
  if (may_run_on || (is_busy && is_echo)) attempt_.first_cause.reset();

  actions_.emplace_back(action::Dismiss{host});
  const std::string how = "has been silent for " + in_seconds(policy_.host_timeout);
  if (!may_run_on) return lose(host, how);
  lose(host, how + ", since `muster` was stopped, so its ranks may still be running", Failure::Kind::Fatal);
}

void Supervisor::mind_hosts() {
  for (const std::size_t host : roster_.tick()) {
    if (phase_ != Phase::Flushing) give_up_on_silent(host);
  }
  if (!is_elastic() || (phase_ != Phase::Running && phase_ != Phase::Waiting)) return;
  roster_.call(Roster::Call::Trusted, /*awaited=*/false, now_);
  spawn_queued();
  if (!policy_.discovers) return;

  if (phase_ == Phase::Waiting) {
    if (roster_.offers(Roster::Call::Everyone, now_) != offered_) gather(Roster::Call::Trusted);
    return;
  }
  if (attempt_.running_ranks < std::ssize(attempt_.ranks)) return;  // the job is at its end
  const std::vector<int> offers = roster_.offers(Roster::Call::Trusted, now_);
  std::vector<std::string> taken;
  std::vector<std::string> gained;
  for (std::size_t host = 0; host < roster_.size(); ++host) {
    if (has_ranks(host) && layout_->rank_counts[host] > roster_.slots_of(host)) {
      taken.push_back(roster_.place_of(host).name);
    } else if (offers[host] > offered_[host]) {
      gained.push_back(roster_.place_of(host).name);
    }
  }
  if (!taken.empty()) return resize("slots on " + some_of(taken) + " are no longer listed");
  if (!gained.empty() && !layout_->full && !roster_.is_calling_newcomer())
    resize("there are new slots on " + some_of(gained));
}

}  // namespace muster::launcher
