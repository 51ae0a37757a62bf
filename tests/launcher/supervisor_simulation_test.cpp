#include <algorithm>
#include <csignal>
#include <functional>
#include <map>
#include <random>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "launcher/supervisor/supervisor.h"

namespace muster::launcher {
namespace {

using namespace std::chrono_literals;

/// Plays a cluster for a Supervisor, with random delays and faults that follow from one seed.
class Simulation {
 public:
  /// `faults` is the number of each kind of fault to expect in an attempt.
  Simulation(std::uint64_t seed, int hosts, int max_restarts, double faults)
      : random_(seed),
        fault_chance_(faults / hosts),
        max_restarts_(max_restarts),
        supervisor_(std::vector<std::string>(hosts, "host"),
                    {.max_restarts = max_restarts, .concurrent_starts = 16}),
        hosts_(hosts) {
    for (const int signal : {SIGINT, SIGINT, SIGTERM, SIGUSR1}) {
      if (chance(faults / 2)) after(up_to(20s), [this, signal] { raise(signal); });
    }
  }

  /// Returns the job's exit status.
  int run() {
    handle(event::Launched{});
    while (!status_) {
      const std::optional<Time> deadline = supervisor_.deadline();
      if (deadline && (agenda_.empty() || *deadline < agenda_.begin()->first)) {
        now_ = *deadline;
        handle(event::TimePassed{});
        RC_ASSERT(static_cast<bool>(supervisor_.deadline() != deadline));
      } else {
        RC_ASSERT(!agenda_.empty());  // Or the supervisor would wait for ever.
        const auto next = agenda_.extract(agenda_.begin());
        now_ = next.key();
        next.mapped()();
      }
    }
    const bool all_succeeded = successes_ == world_size() && !interrupted_;
    RC_ASSERT(*status_ != 0 || all_succeeded);
    return *status_;
  }

 private:
  struct Host {
    /// Its agent is alive, and the supervisor thinks so: the second outlasts the first.
    bool alive = false;
    bool connected = false;
    /// It has stopped answering, and keeps its processes.
    bool frozen = false;
    bool has_processes = false;
    std::vector<int> running;
    Time last_arrival;
  };

  int world_size() const { return 2 * static_cast<int>(hosts_.size()); }

  bool chance(double probability) { return std::uniform_real_distribution()(random_) < probability; }
  std::chrono::milliseconds up_to(std::chrono::milliseconds most) {
    return std::chrono::milliseconds(random_() % most.count());
  }
  void after(std::chrono::nanoseconds delay, std::function<void()> step) {
    agenda_.emplace(now_ + delay, std::move(step));
  }

  /// A step that the host takes unless it is frozen, or the attempt is over by then.
  void on_host(std::size_t index, std::chrono::milliseconds delay, std::function<void()> step) {
    after(delay, [this, index, attempt = attempt_, step = std::move(step)] {
      if (attempt_ == attempt && !hosts_[index].frozen) step();
    });
  }

  /// Each link keeps its order, but links differ in speed.
  void deliver(std::size_t index, const Event& event) {
    Host& host = hosts_[index];
    host.last_arrival = std::max(host.last_arrival, now_ + up_to(100ms));
    after(host.last_arrival - now_, [this, index, event] {
      if (std::holds_alternative<event::AgentLost>(event)) hosts_[index].connected = false;
      handle(event);
    });
  }
  void say(std::size_t host, const cluster::FromAgent& message) {
    deliver(host, event::Heard{host, message});
  }

  void raise(int signal) {
    interrupted_ = interrupted_ || signal != SIGUSR1;
    handle(event::Signalled{signal});
  }

  void handle(const Event& event) {
    if (const auto* heard = std::get_if<event::Heard>(&event)) {
      const auto* ended = std::get_if<cluster::RankEnded>(&heard->message);
      if (ended && ended->code == 0 && ended->signal == 0) {
        ++successes_;
      } else if (ended) {
        failed_ = true;
      }
    }
    for (const Action& action : supervisor_.handle(event, now_)) {
      RC_ASSERT(!status_);
      std::visit([this](const auto& content) { perform(content); }, action);
    }
    const bool at_work = attempt_ >= 0 && !failed_ && successes_ < world_size();
    RC_ASSERT(supervisor_.deadline() || status_ || (!interrupted_ && (at_work || flushing_)));
  }

  void perform(const action::SpawnAgents& spawn) {
    for (const std::size_t index : spawn.hosts) {
      Host& host = hosts_[index];
      RC_ASSERT(!host.connected);
      host.alive = host.connected = true;
      if (!chance(fault_chance_ / 8)) say(index, cluster::Ready{});
      if (chance(fault_chance_))
        after(up_to(chance(0.5) ? 200ms : 20s), [this, index] { kill_agent(index); });
    }
  }

  void perform(const action::Prepare& prepare) {
    const Event refusal = event::Refused{{"a host is absent"}, 69};
    const Event answer = prepare.absent.empty() ? event::Prepared{std::vector(hosts_.size(), 2), 0} : refusal;
    after(up_to(1s), [this, answer] { handle(answer); });
  }

  void perform(const action::StartRanks& start) {
    RC_ASSERT(!interrupted_ && start.attempt <= max_restarts_);
    if (start.attempt != attempt_) {
      RC_ASSERT(start.attempt > attempt_);
      RC_ASSERT(std::ranges::none_of(hosts_, &Host::has_processes));  // Never two live attempts.
      attempt_ = start.attempt;
      successes_ = 0;
      failed_ = false;
    }
    RC_ASSERT(start.master_port == port_for(attempt_));
    Host& host = hosts_[start.host];
    RC_ASSERT(host.connected);
    if (!host.alive) return;
    host.has_processes = true;
    host.running = {2 * static_cast<int>(start.host), 2 * static_cast<int>(start.host) + 1};
    for (const int rank : host.running) {
      const int code = chance(fault_chance_) ? 1 : 0;
      const int signal = chance(fault_chance_) ? SIGSEGV : 0;
      on_host(start.host, up_to(10s), [=, this] { end_rank(start.host, {rank, code, signal}); });
    }
  }

  void perform(const action::Send& send) {
    Host& host = hosts_[send.host];
    RC_ASSERT(host.connected);
    if (const auto* request = std::get_if<cluster::ReservePort>(&send.message)) {
      if (host.alive) say(send.host, cluster::PortReserved{request->attempt, port_for(request->attempt)});
    } else if (const auto* stop = std::get_if<cluster::Stop>(&send.message)) {
      if (host.has_processes && chance(fault_chance_ / 4)) host.frozen = true;
      if (chance(0.9))
        on_host(send.host, up_to(3s), [this, send, stop = *stop] { end_all(send.host, stop.signal); });
    } else if (std::holds_alternative<cluster::Kill>(send.message)) {
      on_host(send.host, up_to(1s), [this, send] { end_all(send.host, SIGKILL); });
    }
  }

  void perform(action::FlushOutput) {
    RC_ASSERT(!flushing_);
    flushing_ = true;
    after(up_to(5s), [this] { handle(event::OutputFlushed{true}); });
  }
  void perform(action::Exit exit) { status_ = exit.status; }
  void perform(const auto& /*words for the user*/) {}

  static std::uint16_t port_for(int attempt) { return static_cast<std::uint16_t>(5000 + attempt); }

  void end_rank(std::size_t index, const cluster::RankEnded& ended) {
    if (std::erase(hosts_[index].running, ended.rank) == 0) return;
    say(index, ended);
    const bool leaves_a_daemon = chance(fault_chance_);
    if (hosts_[index].running.empty() && !leaves_a_daemon) end_all(index, 0);
  }

  void end_all(std::size_t index, int signal) {
    for (const int rank : std::exchange(hosts_[index].running, {}))
      say(index, cluster::RankEnded{rank, 0, signal});
    if (std::exchange(hosts_[index].has_processes, false)) say(index, cluster::Idle{});
  }

  void kill_agent(std::size_t index) {
    Host& host = hosts_[index];
    host = {.connected = true, .running = {}, .last_arrival = host.last_arrival};
    deliver(index, event::AgentLost{{index, "died"}});
  }

  std::mt19937_64 random_;
  double fault_chance_;
  int max_restarts_;
  Supervisor supervisor_;
  std::vector<Host> hosts_;
  std::multimap<Time, std::function<void()>> agenda_;
  Time now_;

  // What the supervisor has been told, and has answered.
  int attempt_ = -1;
  int successes_ = 0;
  bool failed_ = false;
  bool interrupted_ = false;
  bool flushing_ = false;
  std::optional<int> status_;
};

RC_GTEST_PROP(SupervisorSimulation, KeepsItsPromisesUnderFaults, (std::uint32_t first_seed)) {
  const int hosts = *rc::gen::inRange(1, 40);
  const int max_restarts = *rc::gen::inRange(0, 6);
  for (std::uint64_t run = 0; run < 50; ++run) Simulation(first_seed + run, hosts, max_restarts, 0.4).run();
}

RC_GTEST_PROP(SupervisorSimulation, SucceedsWithoutFaults, (std::uint32_t seed)) {
  RC_ASSERT(Simulation(seed, *rc::gen::inRange(1, 40), 0, 0).run() == 0);
}

TEST(SupervisorSimulation, HandlesTenThousandHosts) {
  EXPECT_EQ(Simulation(1, 10'000, 0, 0).run(), 0);
  EXPECT_NE(Simulation(1, 10'000, 3, 20).run(), 0);
}

}  // namespace
}  // namespace muster::launcher
