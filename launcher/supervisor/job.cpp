#include "launcher/supervisor/job.h"

#include <unistd.h>

#include <csignal>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <muster/error.h>

#include "launcher/console/console.h"
#include "launcher/console/standard_input.h"
#include "launcher/network/cipher.h"
#include "launcher/pmix/fence_collector.h"
#include "launcher/spawn/spawner.h"
#include "launcher/supervisor/layout.h"
#include "launcher/supervisor/supervisor.h"
#include "os/process.h"
#include "os/signals.h"

namespace muster::launcher {
namespace {

constexpr std::size_t kTokenBytes = 16;

os::FileDescriptor take_over_signals() {
  // A read or write that would raise one of the last three now fails with an error.
  os::block_signals({SIGCHLD, SIGPIPE, SIGTTIN, SIGXFSZ});
  std::vector<int> handled{SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
  const bool under_nohup = os::is_ignored(SIGHUP);
  if (!under_nohup) handled.push_back(SIGHUP);
  return os::open_signal_queue(handled);
}

bool uses_slurm(const Plan& plan) { return plan.hosts.front().route == Host::Route::Slurm; }

Supervisor supervisor_for(const Plan& plan) {
  std::vector<std::string> names;
  names.reserve(plan.hosts.size());
  for (const Host& host : plan.hosts) names.push_back(host.name);
  Policy policy = plan.policy;
  if (uses_slurm(plan)) policy.concurrent_starts = std::numeric_limits<int>::max();  // one srun for all
  return {std::move(names), policy};
}

/// Turns what happens into events for the Supervisor, and carries out its actions. It decides nothing.
class Job {
 public:
  explicit Job(const Plan& plan) : plan_(plan), links_(plan.hosts.size()) {}

  int run() {
    for (const std::string& text : plan_.notices) notice(text);
    watch_signals();
    handle(event::Launched{});
    loop_.run();
    return status_;
  }

 private:
  std::unique_ptr<Spawner> make_spawner() {
    Spawner::Handlers handlers{
        .on_connected = [this](std::size_t host, ByteStream stream) { connect(host, std::move(stream)); },
        .on_failed = [this](std::size_t host,
                            const std::string& how) { handle(event::AgentLost{{host, how}}); }};
    const auto make = uses_slurm(plan_) ? make_slurm_spawner : make_shell_spawner;
    return make({loop_, plan_, descriptor_limit_, std::move(handlers)});
  }

  void connect(std::size_t host, ByteStream stream) {
    const auto on_message = [this, host](const cluster::FromAgent& message) {
      std::visit([&](const auto& content) { hear(host, content); }, message);
    };
    const auto on_close = [this, host](const std::optional<std::string>& fault) {
      links_[host].reset();
      handle(event::AgentLost{{host, spawner_->explain_end(host, fault)}});
    };
    links_[host] =
        std::make_shared<LinkToAgent>(loop_, std::move(stream), LinkToAgent::Handlers{on_message, on_close});
    send(host, layout_.assignment(host));
  }

  void send(std::size_t host, const cluster::ToAgent& message) {
    if (links_[host]) links_[host]->send(message);
  }

  /// For an answer that comes later: by then the link may have gone, and the host may have a new one.
  auto reply_to(std::size_t host) {
    return [link = std::weak_ptr(links_[host])](const cluster::ToAgent& reply) {
      if (const auto open = link.lock()) open->send(reply);
    };
  }

  void notice(const std::string& text) {
    if (!plan_.streams.quiet) console_.say(text);
  }

  void watch_signals() {
    signals_.when_readable([this] {
      while (const auto signal = os::take_signal(signals_.fd())) handle(event::Signalled{signal->number});
      watch_signals();
    });
  }

  void handle(const Event& event) {
    for (const Action& action : supervisor_.handle(event, std::chrono::steady_clock::now())) {
      std::visit([this](const auto& content) { perform(content); }, action);
    }
    if (const std::optional<Time> deadline = supervisor_.deadline()) {
      timer_.set(*deadline, [this] { handle(event::TimePassed{}); });
    } else {
      timer_.cancel();
    }
  }

  void hear(std::size_t host, const auto& message) { handle(event::Heard{host, message}); }

  void hear(std::size_t host, const cluster::Ready& ready) {
    layout_.on(host, ready);
    handle(event::Heard{host, ready});
  }

  void hear(std::size_t, const cluster::BeaconOpened& beacon) { advance(layout_.on(beacon)); }
  void hear(std::size_t host, const cluster::Probed& probed) { advance(layout_.on(host, probed)); }

  void hear(std::size_t host, const cluster::Output& output) {
    console_.show(output,
                  [reply = reply_to(host), stream = output.stream] { reply(cluster::OutputTaken{stream}); });
  }

  void hear(std::size_t host, const cluster::InputWanted&) {
    input_.read([reply = reply_to(host)](std::string bytes) { reply(cluster::Input{std::move(bytes)}); });
  }

  void hear(std::size_t host, const cluster::MpiStarted& started) {
    send(host, layout_.rank_map());
    handle(event::Heard{host, started});
  }

  void hear(std::size_t host, const cluster::Fence& part) {
    if (!fences_) fences_.emplace(layout_.host_of_rank());
    if (const auto passed = fences_->enter(host, part)) {
      for (const std::size_t member : passed->hosts) send(member, passed->fence);
    }
  }

  void advance(const Layout::Progress& progress) {
    for (const action::Send& message : progress.sends) perform(message);
    if (!progress.outcome) return;
    const bool prepared = std::holds_alternative<event::Prepared>(*progress.outcome);
    try {
      if (prepared) announce();
      loop_.post([this, outcome = *progress.outcome] { handle(outcome); });
    } catch (const InputError& error) {
      loop_.post([this, refused = event::Refused{{error.what()}, kExitBadInput}] { handle(refused); });
    }
  }

  void announce() {
    const Placement& placement = layout_.placement();
    console_.expect(static_cast<int>(layout_.host_of_rank().size()));
    for (const std::string& text : placement.notices) notice(text);
    if (plan_.display_map) console_.print(cluster::Stream::Stdout, describe_map(plan_, placement));
    if (plan_.report_bindings) console_.print(cluster::Stream::Stderr, describe_bindings(plan_, placement));
  }

  void perform(const action::SpawnAgents& spawn) { spawner_->spawn(spawn.hosts); }
  void perform(const action::Prepare& prepare) { advance(layout_.prepare(prepare.absent)); }

  void perform(const action::StartRanks& start) {
    if (std::exchange(attempt_, start.attempt) != start.attempt) {
      if (!secret_.empty()) input_.rewind();
      secret_ = random_token(kTokenBytes);
      fences_.reset();
    }
    cluster::Start order = layout_.start(start);
    order.secret = secret_;
    order.terminal_columns = console_.status_columns();
    send(start.host, order);
  }

  void perform(const action::Send& message) { send(message.host, message.message); }
  void perform(const action::Say& say) { console_.say(say.text); }
  void perform(const action::Report& report) { console_.report(report.text, report.rank); }

  void perform(action::FlushOutput) {
    console_.flush([this](bool whole) { handle(event::OutputFlushed{whole}); });
  }

  void perform(action::Exit exit) {
    status_ = exit.status;
    loop_.stop();
  }

  const Plan& plan_;
  /// The user's. `muster` itself needs three descriptors for each host.
  rlimit descriptor_limit_ = os::raise_descriptor_limit();
  Supervisor supervisor_ = supervisor_for(plan_);
  Layout layout_{plan_, random_token(kTokenBytes)};
  EventLoop loop_;
  Timer timer_{loop_};
  /// Comes before the members that start threads, which inherit the signal mask.
  Watch signals_{loop_, take_over_signals()};
  Console console_{loop_, plan_.streams, [this] { handle(event::OutputClosed{}); }};
  StandardInput input_{loop_, [this](const std::string& warning) { console_.say(warning); }};
  /// Comes before the links: closing those is what ends the agents that it waits for.
  std::unique_ptr<Spawner> spawner_ = make_spawner();
  std::vector<std::shared_ptr<LinkToAgent>> links_;
  int attempt_ = -1;
  std::string secret_;
  std::optional<pmix::FenceCollector> fences_;
  int status_ = 0;
};

}  // namespace

int run_job(const Plan& plan) { return Job(plan).run(); }

}  // namespace muster::launcher
