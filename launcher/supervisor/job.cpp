#include "launcher/supervisor/job.h"

#include <unistd.h>

#include <csignal>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "launcher/console/console.h"
#include "launcher/console/standard_input.h"
#include "launcher/io/link.h"
#include "launcher/spawn/local_agent.h"
#include "launcher/supervisor/supervisor.h"
#include "os/signals.h"

namespace muster::launcher {
namespace {

/// How long an agent gets to end after its link is closed.
constexpr std::chrono::seconds kAgentPatience{3};

os::FileDescriptor take_over_signals() {
  // A read or write that would raise one of the last three now fails with an error.
  os::block_signals({SIGCHLD, SIGPIPE, SIGTTIN, SIGXFSZ});
  std::vector<int> handled{SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
  const bool under_nohup = os::is_ignored(SIGHUP);
  if (!under_nohup) handled.push_back(SIGHUP);
  return os::open_signal_queue(handled);
}

/// The keeper passes on its worker's death by a signal as a shell would.
std::string describe_agent_end(os::ExitStatus status) {
  return (status.code > 128 ? os::ExitStatus{.signal = status.code - 128} : status).describe();
}

/// Turns what happens into events for the Supervisor, and carries out its actions. It decides nothing.
class Job {
 public:
  explicit Job(const Plan& plan) : plan_(plan), agents_(plan.placement.hosts.size()) {}

  ~Job() {
    for (Agent& agent : agents_) agent.link.reset();
    for (Agent& agent : agents_) {
      if (agent.process) agent.process->end(kAgentPatience);
    }
  }

  int run() {
    watch_signals();
    handle(event::Launched{});
    loop_.run();
    return status_;
  }

 private:
  struct Agent {
    std::unique_ptr<os::ChildProcess> process;
    /// Shared only so that a late answer can tell that this link has gone, even if the host has a new one.
    std::shared_ptr<LinkToAgent> link;
  };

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

  void watch_signals() {
    signals_.when_readable([this] {
      while (const auto signal = os::take_signal(signals_.fd())) handle(event::Signalled{signal->number});
      watch_signals();
    });
  }

  void on_message(std::size_t host, const cluster::FromAgent& message) {
    const auto answer = [link = std::weak_ptr(agents_[host].link)](const cluster::ToAgent& reply) {
      if (const auto open = link.lock()) open->send(reply);
    };
    if (const auto* output = std::get_if<cluster::Output>(&message)) {
      console_.show(*output, [answer, stream = output->stream] { answer(cluster::OutputTaken{stream}); });
    } else if (std::holds_alternative<cluster::InputWanted>(message)) {
      input_.read([answer](std::string bytes) { answer(cluster::Input{std::move(bytes)}); });
    } else {
      handle(event::Heard{host, message});
    }
  }

  void on_close(std::size_t host, const std::optional<std::string>& fault) {
    Agent agent = std::exchange(agents_[host], {});
    agent.link.reset();
    const os::ExitStatus status = agent.process->end(kAgentPatience);
    handle(event::AgentLost{host, fault ? "broke its link: " + *fault : describe_agent_end(status)});
  }

  void perform(const action::SpawnAgent& spawn) {
    const std::size_t host = spawn.host;
    SpawnedAgent spawned = spawn_local_agent();
    LinkToAgent::Handlers handlers{
        .on_message = [this, host](const auto& message) { on_message(host, message); },
        .on_close = [this, host](const auto& fault) { on_close(host, fault); }};
    agents_[host].process = std::move(spawned.process);
    agents_[host].link = std::make_shared<LinkToAgent>(loop_, std::move(spawned.stream), std::move(handlers));
  }

  void perform(const action::StartRanks& start) {
    if (start.host == 0 && start.attempt > 0) input_.rewind();
    agents_[start.host].link->send(cluster::Start{.command = plan_.command,
                                                  .environment = plan_.environment,
                                                  .ranks = plan_.placement.hosts[start.host].ranks,
                                                  .world_size = world_size_,
                                                  .master_address = plan_.placement.master_address,
                                                  .master_port = start.master_port,
                                                  .attempt = start.attempt,
                                                  .terminal_columns = terminal_columns(STDERR_FILENO)});
  }

  void perform(const action::Send& send) { agents_[send.host].link->send(send.message); }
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
  const int world_size_ = plan_.placement.world_size();
  Supervisor supervisor_{plan_.placement, plan_.policy};
  EventLoop loop_;
  Timer timer_{loop_};
  /// Comes before the members that start threads, which inherit the signal mask.
  Watch signals_{loop_, take_over_signals()};
  Console console_{loop_, [this] { handle(event::OutputClosed{}); }};
  StandardInput input_{loop_, [this](const std::string& warning) { console_.say(warning); }};
  std::vector<Agent> agents_;
  int status_ = 0;
};

}  // namespace

int run_job(const Plan& plan) { return Job(plan).run(); }

}  // namespace muster::launcher
