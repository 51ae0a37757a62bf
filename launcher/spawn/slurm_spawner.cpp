#include <list>
#include <map>
#include <utility>

#include <muster/error.h>

#include "launcher/network/doorway.h"
#include "launcher/network/port_reservation.h"
#include "launcher/network/route_finder.h"
#include "launcher/spawn/call_back.h"
#include "launcher/spawn/carrier.h"
#include "launcher/spawn/greeting.h"
#include "launcher/spawn/spawner.h"
#include "launcher/spawn/srun.h"
#include "os/host.h"
#include "os/tcp.h"

namespace muster::launcher {
namespace {

constexpr std::size_t kLongestLine = 4096;

class SlurmSpawner final : public Spawner {
 public:
  explicit SlurmSpawner(Setting setting) : setting_(std::move(setting)) {}

  ~SlurmSpawner() override {
    const auto deadline = std::chrono::steady_clock::now() + kCarrierPatience;
    for (const auto& [node, awaited] : awaited_) awaited.step->carrier.cancel();
    for (Step& step : steps_) step.carrier.end(deadline);
  }

  void spawn(const std::vector<std::size_t>& hosts) override {
    setting_.loop.post([this, hosts] {
      const std::vector<std::string> query = gpu_query(setting_.plan.environment);
      or_fail(hosts, [&] { query.empty() || gpus_ ? start_steps(hosts) : ask_for_gpus(query, hosts); });
    });
  }

  std::string explain_end(std::size_t, const std::optional<std::string>& fault) override {
    return fault ? "broke its link: " + *fault : "was lost";
  }

  void abandon(std::size_t host) override { awaited_.erase(setting_.plan.hosts[host].name); }

 private:
  /// A command of Slurm's that is running.
  struct Step {
    Step(const Setting& setting, const std::vector<std::string>& command)
        : carrier(setting, command, variables_for_srun(setting.plan.environment)) {}

    Carrier carrier;
    std::optional<Inlet> output;
    /// What has been read and not used yet.
    std::string text;
  };

  struct Awaited {
    std::size_t host;
    Step* step;
  };

  void or_fail(const std::vector<std::size_t>& hosts, const Callback& action) {
    try {
      action();
    } catch (const Error& error) {
      for (const std::size_t host : hosts) setting_.handlers.on_failed(host, error.what());
    }
  }

  void ask_for_gpus(const std::vector<std::string>& query, const std::vector<std::size_t>& hosts) {
    Step& asked = query_.emplace(setting_, query);
    const auto go_on = [this, &asked, hosts] {
      const os::ExitStatus status = asked.carrier.end();
      if (!status.success())
        throw Error("did not start; scontrol " + status.describe() + asked.carrier.last_words());
      gpus_ = parse_gpus(asked.text);
      start_steps(hosts);
    };
    asked.output.emplace(
        setting_.loop, asked.carrier.take_streams().in,
        [&asked](std::string_view bytes) { asked.text += bytes; },
        [this, hosts, go_on] { or_fail(hosts, go_on); });
  }

  void start_steps(const std::vector<std::size_t>& hosts) {
    std::map<std::string, std::size_t> by_node;
    std::vector<std::string> nodes;
    nodes.reserve(hosts.size());
    for (const std::size_t host : hosts) by_node[nodes.emplace_back(setting_.plan.hosts[host].name)] = host;
    const std::vector<std::string> agent = agent_command(agent_paths(setting_.plan), open_door().text());
    for (SrunStep& planned :
         plan_steps(nodes, gpus_.value_or(GpusByNode()), setting_.plan.spawn.srun_flags)) {
      planned.command.insert(planned.command.end(), agent.begin(), agent.end());
      Step& step = steps_.emplace_back(setting_, planned.command);
      step.output.emplace(
          setting_.loop, step.carrier.take_streams().in,
          [this, &step](std::string_view bytes) { read(step, bytes); }, [this, &step] { on_end(step); });
      step.carrier.on_error_line([this, &step](const std::string& line) {
        setting_.loop.post([this, &step, nodes = nodes_of_failed_tasks(line)] { on_failed(step, nodes); });
      });
      for (const std::string& node : planned.nodes) awaited_[node] = {by_node.at(node), &step};
    }
  }

  CallBack open_door() {
    const NetworkOptions& network = setting_.plan.network;
    if (!door_) {
      port_.emplace(cluster::PortRange{network.first_port, network.last_port});
      door_.emplace(
          setting_.loop, os::kAllInterfaces, port_->port(),
          Doorway::Rules{.greeting = keys_.public_key(),
                         .judge = [this](const std::string& said) { return judge(said); },
                         .admit = [this](os::FileDescriptor socket,
                                         const std::string& said) { admit(std::move(socket), said); }});
    }
    CallBack call{.addresses = {}, .port = port_->port(), .key = keys_.public_key()};
    for (const auto& [name, address] : os::interfaces()) {
      if (is_allowed({name, address}, network.interfaces)) call.addresses.push_back(address);
    }
    call.addresses.emplace_back(os::kLoopback);
    return call;
  }

  void read(Step& step, std::string_view bytes) {
    for (const char byte : bytes) {
      if (byte != '\n') {
        if (step.text.size() < kLongestLine) step.text += byte;
      } else if (const std::optional<Greeting> greeting = Greeting::parse(std::exchange(step.text, ""))) {
        on(*greeting);
      }
    }
  }

  void on(const Greeting& greeting) {
    if (!awaited_.contains(greeting.node)) return;
    if (const auto mismatch = greeting.mismatch()) {
      setting_.handlers.on_failed(awaited_.extract(greeting.node).mapped().host, *mismatch);
    } else {
      nodes_by_key_[greeting.key] = greeting.node;
      door_->reconsider();  // a call may overtake its greeting
    }
  }

  Doorway::Verdict judge(const std::string& said) const {
    if (said.size() < kIntroductionSize) return Doorway::Verdict::Wait;
    const auto node = nodes_by_key_.find(said.substr(0, KeyPair::kPublicKeySize));
    if (node == nodes_by_key_.end()) return Doorway::Verdict::Wait;
    return awaited_.contains(node->second) && verify_introduction(said, keys_) ? Doorway::Verdict::Admit
                                                                               : Doorway::Verdict::Refuse;
  }

  void admit(os::FileDescriptor socket, const std::string& said) {
    const std::string node = nodes_by_key_.extract(said.substr(0, KeyPair::kPublicKeySize)).mapped();
    setting_.handlers.on_connected(
        awaited_.extract(node).mapped().host,
        ByteStream::of_socket(std::move(socket), verify_introduction(said, keys_)));
  }

  /// srun goes on while any of its tasks does, and tells of the others only in words.
  void on_failed(Step& step, const std::vector<std::string>& nodes) {
    for (const std::string& node : nodes) {
      if (!awaited_.contains(node) || awaited_.at(node).step != &step) continue;
      setting_.handlers.on_failed(awaited_.extract(node).mapped().host,
                                  "did not start" + step.carrier.last_words());
    }
  }

  void on_end(Step& step) {
    std::vector<std::size_t> hosts;
    std::erase_if(awaited_, [&](const auto& entry) {
      if (entry.second.step == &step) hosts.push_back(entry.second.host);
      return entry.second.step == &step;
    });
    const os::ExitStatus status = step.carrier.end();
    const std::string how = "did not start; srun " + status.describe() + step.carrier.last_words();
    for (const std::size_t host : hosts) setting_.handlers.on_failed(host, how);
  }

  Setting setting_;
  KeyPair keys_;
  std::optional<PortReservation> port_;
  std::optional<Doorway> door_;
  std::optional<Step> query_;
  std::optional<GpusByNode> gpus_;
  std::list<Step> steps_;
  /// The agents that have not called yet, by node; and the keys that their greetings gave.
  std::map<std::string, Awaited> awaited_;
  std::map<std::string, std::string> nodes_by_key_;
};

}  // namespace

std::unique_ptr<Spawner> make_slurm_spawner(Spawner::Setting setting) {
  return std::make_unique<SlurmSpawner>(std::move(setting));
}

}  // namespace muster::launcher
