#include "launcher/supervisor/layout.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include <muster/error.h>

#include "launcher/exit_statuses.h"
#include "launcher/plan/elastic.h"
#include "launcher/supervisor/pace.h"
#include "launcher/words.h"

namespace muster::launcher {
namespace {

/// All that keeps a job from starting, with one line for the hosts that have the same trouble.
class Troubles {
 public:
  /// The line is `before`, the hosts, and `after`. The first status stands.
  void add(const std::string& before, const std::string& host, const std::string& after, int status) {
    const auto [entry, is_new] = hosts_.try_emplace({before, after});
    if (is_new) order_.push_back(entry->first);
    entry->second.push_back(host);
    if (status_ == 0) status_ = status;
  }

  bool empty() const { return order_.empty(); }

  event::Refused refusal(bool shortage = false) const {
    constexpr std::size_t kMostLines = 20;
    event::Refused refused{.lines = {}, .status = status_, .shortage = shortage};
    for (const Words& words : order_) {
      if (refused.lines.size() == kMostLines) {
        refused.lines.push_back("and " + std::to_string(order_.size() - kMostLines) + " more");
        break;
      }
      refused.lines.push_back(words.first + some_of(hosts_.at(words)) + words.second);
    }
    return refused;
  }

 private:
  using Words = std::pair<std::string, std::string>;
  std::map<Words, std::vector<std::string>> hosts_;
  std::vector<Words> order_;
  int status_ = 0;
};

}  // namespace

Layout::Layout(const Plan& plan, std::string job_id) : plan_(plan), job_id_(std::move(job_id)) {}

cluster::Assign Layout::assignment(std::size_t host) const {
  const Pace pace(plan_.policy);
  cluster::Assign job{
      .environment = plan_.environment,
      .other_user = !plan_.hosts[host].user.empty(),
      .merge_stderr = plan_.streams.merge_stderr,
      .ports = {plan_.network.first_port, plan_.network.last_port},
      .pulse_interval = pace.tick,
      // An agent on this host learns of `muster`'s end from its link, which cannot be cut.
      .lease = plan_.hosts[host].route == Host::Route::Local ? std::chrono::milliseconds(0) : pace.lease};
  for (const Program& program : plan_.programs) {
    job.programs.push_back({program.command, program.directory, program.exports});
  }
  return job;
}

void Layout::on(std::size_t host, const cluster::Ready& ready) {
  surveys_[host] = ready;
  open_questions_.erase(host);
  asked_.erase(host);
}

Layout::Progress Layout::prepare(const action::Prepare& order) {
  asked_.clear();
  used_.clear();
  Troubles troubles;
  const auto add_absences = [&] {
    for (const auto& [host, how] : order.absent)
      troubles.add("the agent on ", plan_.hosts[host].name, " " + how, kExitHostLost);
  };
  const bool is_elastic = plan_.policy.min_ranks.has_value();
  if (!is_elastic) add_absences();
  try {
    if (is_elastic || !surveys_.empty()) place_ranks(order);
  } catch (const InputError& error) {
    const bool more_would_help = is_elastic && dynamic_cast<const Shortage*>(&error) != nullptr;
    if (more_would_help) add_absences();
    if (more_would_help || troubles.empty()) troubles.add("", "", error.what(), kExitBadInput);
    if (more_would_help) return {.outcome = troubles.refusal(/*shortage=*/true)};
  }
  for (const std::size_t host : used_) {
    if (!surveys_.contains(host)) continue;
    std::set<int> programs;
    for (const Placement::Rank& rank : placement_.by_host[host]) programs.insert(rank.program);
    for (const int program : programs) {
      for (const auto& [status, reason] : surveys_.at(host).obstacles.at(program)) {
        troubles.add("cannot start on ", plan_.hosts[host].name, ": " + reason, status);
      }
    }
  }
  if (!troubles.empty()) return {.outcome = troubles.refusal()};
  tell_of_absences(order.absent);
  return find_network();
}

void Layout::tell_of_absences(const std::vector<Absence>& absent) {
  Troubles absences;
  for (const auto& [host, how] : absent) {
    absences.add("going on without ", plan_.hosts[host].name, ", whose agent " + how, kExitHostLost);
  }
  std::ranges::move(absences.refusal().lines, std::back_inserter(placement_.notices));
}

Layout::Progress Layout::find_network() {
  routes_ = {.master_address = "127.0.0.1"};
  if (used_.size() == 1) return {.outcome = prepared()};

  warn_of_aliases();
  std::map<std::size_t, RouteFinder::Host> hosts;
  for (const std::size_t host : used_) hosts[host] = {plan_.hosts[host].name, surveys_.at(host).interfaces};
  try {
    finder_.emplace(std::move(hosts), used_.front(), plan_.network.interfaces);
  } catch (const Error& error) {
    return {.outcome = event::Refused{{error.what()}, kExitHostLost}};
  }
  return {.sends = {ask(used_.front(), cluster::OpenBeacon{job_id_})}};
}

action::Send Layout::ask(std::size_t host, cluster::ToAgent question) {
  ++open_questions_[host];
  asked_.insert(host);
  return {host, std::move(question)};
}

bool Layout::is_awaited_answer(std::size_t host) {
  return --open_questions_[host] == 0 && asked_.erase(host) > 0;
}

// A host that is absent is taken to be like another, so that the others can still be checked.
void Layout::place_ranks(const action::Prepare& order) {
  std::vector<cluster::Hardware> hardware(plan_.hosts.size());
  for (std::size_t host = 0; host < plan_.hosts.size() && !surveys_.empty(); ++host) {
    hardware[host] = (surveys_.contains(host) ? surveys_.at(host) : surveys_.begin()->second).hardware;
  }
  placement_ = plan_.policy.min_ranks ? place_on(plan_, hardware, order.hosts) : place(plan_, hardware);
  host_of_rank_.clear();
  position_.clear();
  program_sizes_.assign(plan_.programs.size(), 0);
  for (std::size_t host = 0; host < plan_.hosts.size(); ++host) {
    for (const Placement::Rank& rank : placement_.by_host[host]) {
      if (rank.number >= std::ssize(host_of_rank_)) host_of_rank_.resize(rank.number + 1);
      host_of_rank_[rank.number] = host;
      ++program_sizes_[rank.program];
    }
  }
  for (const std::size_t host : host_of_rank_) {
    if (position_.try_emplace(host, static_cast<int>(used_.size())).second) used_.push_back(host);
  }
}

void Layout::warn_of_aliases() {
  std::map<std::string, std::string> names;
  for (const std::size_t host : used_) {
    const std::string& name = plan_.hosts[host].name;
    if (const auto [first, is_new] = names.try_emplace(surveys_.at(host).identity, name); !is_new) {
      placement_.notices.push_back(first->second + " and " + name +
                                   " are one host, so ranks there will share local ranks, cores and GPUs; "
                                   "give it one name");
    }
  }
}

Layout::Progress Layout::on(std::size_t host, const cluster::BeaconOpened& beacon) {
  if (!is_awaited_answer(host)) return {};
  beacon_port_ = beacon.port;
  const cluster::Probe probe{finder_.value().candidates(), beacon.port, job_id_};
  Progress progress;
  for (std::size_t i = 1; i < used_.size(); ++i) progress.sends.push_back(ask(used_[i], probe));
  return progress;
}

Layout::Progress Layout::on(std::size_t host, const cluster::Probed& probed) try {
  if (!is_awaited_answer(host) || !finder_.value().add(host, probed)) return {};
  routes_ = finder_->choose(beacon_port_);
  return {.outcome = prepared()};
} catch (const Error& error) {
  return {.outcome = event::Refused{{error.what()}, kExitHostLost}};
}

event::Prepared Layout::prepared() const {
  event::Prepared result{
      .rank_counts = {}, .master = used_.front(), .full = most_ranks(plan_) == std::ssize(host_of_rank_)};
  for (const auto& ranks : placement_.by_host) result.rank_counts.push_back(static_cast<int>(ranks.size()));
  return result;
}

cluster::Start Layout::start(const action::StartRanks& start) const {
  cluster::Start order{.program_sizes = program_sizes_,
                       .host = position_.at(start.host),
                       .host_name = plan_.hosts[start.host].name,
                       .hosts = static_cast<int>(used_.size()),
                       .master_address = routes_.master_address,
                       .master_port = start.master_port,
                       .interface = used_.size() > 1 ? routes_.interfaces.at(start.host) : "",
                       .addresses_clash = routes_.addresses_clash,
                       .attempt = start.attempt,
                       .max_restarts = plan_.policy.max_restarts,
                       .job_id = job_id_,
                       .stdin_rank = plan_.streams.stdin_rank.value_or(-1),
                       .standby = start.standby};
  for (const Placement::Rank& rank : placement_.by_host[start.host]) {
    order.ranks.push_back({rank.number, rank.program, rank.cpus, rank.threads});
  }
  return order;
}

cluster::RankMap Layout::rank_map() const {
  cluster::RankMap map;
  for (const std::size_t host : used_) {
    map.hosts.push_back(plan_.hosts[host].name);
    std::vector<int>& ranks = map.ranks.emplace_back();
    for (const Placement::Rank& rank : placement_.by_host[host]) ranks.push_back(rank.number);
  }
  return map;
}

}  // namespace muster::launcher
