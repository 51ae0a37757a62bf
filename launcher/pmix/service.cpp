#include "launcher/pmix/service.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "os/process.h"
#include "os/tcp.h"

namespace muster::launcher::pmix {

Service::Relay::Relay(EventLoop& loop, os::FileDescriptor rank, os::FileDescriptor server,
                      const Callback& on_end)
    : to_rank(loop, os::FileDescriptor::copy_of(rank.get())),
      to_server(loop, os::FileDescriptor::copy_of(server.get())),
      from_rank(
          loop, std::move(rank), [this](std::string_view bytes) { to_server.write(bytes); }, on_end),
      from_server(
          loop, std::move(server), [this](std::string_view bytes) { to_rank.write(bytes); }, on_end) {}

Service::Service(EventLoop& loop, const cluster::Start& start, cluster::Variables environment,
                 std::function<void(const cluster::FromAgent&)> tell)
    : loop_(loop),
      tell_(std::move(tell)),
      job_{.job_namespace = "muster-" + start.secret, .host = start.host},
      host_name_(start.host_name),
      environment_(std::move(environment)) {
  std::erase_if(environment_, [](const auto& variable) { return variable.first.starts_with("PMIX_"); });
  for (const cluster::RankOrder& rank : start.ranks) job_.programs.push_back(rank.program);
  const auto judge = [this](const std::string& said) {
    return said.find(job_.job_namespace) != std::string::npos ? Doorway::Verdict::Admit
                                                              : Doorway::Verdict::Wait;
  };
  door_.emplace(
      loop_, os::kLoopback, 0,
      Doorway::Rules{.judge = judge, .admit = [this](os::FileDescriptor socket, const std::string& said) {
                       admit(std::move(socket), said);
                     }});
}

Service::~Service() {
  std::error_code ignored;
  if (!job_.folder.empty()) std::filesystem::remove_all(job_.folder, ignored);
}

void Service::describe(int rank, cluster::Variables& variables) const {
  variables["PMIX_NAMESPACE"] = job_.job_namespace;
  variables["PMIX_RANK"] = std::to_string(rank);
  variables["PMIX_HOSTNAME"] = host_name_;
  for (const std::string version : {"2", "21", "3", "4", "41"}) {
    variables["PMIX_SERVER_URI" + version] =
        std::string(kServerNamespace) + ".0;tcp4://" + os::kLoopback + ":" + std::to_string(door_->port());
  }
  variables["PMIX_SECURITY_MODE"] = "native";
  variables["PMIX_GDS_MODULE"] = "hash";
  variables["PMIX_BFROP_BUFFER_TYPE"] = "PMIX_BFROP_BUFFER_NON_DESC";
  // Without this, Open MPI 4 does not look for PMIx, and each rank runs as a world of one.
  variables["OMPI_MCA_schizo"] = "ompi";
}

cluster::MpiState Service::state_of(int rank) const {
  const auto found = states_.find(rank);
  return found != states_.end() ? found->second : cluster::MpiState::NotStarted;
}

void Service::admit(os::FileDescriptor socket, const std::string& said) {
  waiting_.emplace_back(std::move(socket), said);
  if (!std::exchange(asked_, true)) tell_(cluster::MpiStarted{});
  if (server_port_ != 0) relay_waiting_callers();
}

void Service::on(const cluster::RankMap& map) {
  try {
    if (door_ && server_ < 0) start_server(map);
  } catch (const std::system_error& error) {
    tell_(cluster::MpiServerLost{std::string("cannot start: ") + error.what()});
  }
}

void Service::start_server(const cluster::RankMap& map) {
  const auto chosen = environment_.find("TMPDIR");
  const bool usable = chosen != environment_.end() && ::access(chosen->second.c_str(), W_OK) == 0;
  std::string folder = std::filesystem::absolute(usable ? chosen->second : "/tmp") / "muster-mpi-XXXXXX";
  if (!::mkdtemp(folder.data())) os::throw_errno("cannot create " + folder);
  job_.folder = folder;
  job_.map = map;

  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    os::throw_errno("cannot make a link");
  os::FileDescriptor own(ends[0]);
  const os::FileDescriptor other(ends[1]);
  server_ = os::start_process({.path = "/proc/self/exe",
                               .arguments = {"muster", std::string(kServerFlag)},
                               .environment = environment_,
                               .streams = {other.get(), STDERR_FILENO, STDERR_FILENO}});

  const auto on_message = [this](const FromServer& message) {
    const auto take = [this]<class Message>(const Message& content) {
      if constexpr (std::is_constructible_v<cluster::FromAgent, Message>) {
        tell_(content);
      } else {
        on(content);
      }
    };
    std::visit(take, message);
  };
  link_.emplace(loop_, ByteStream::of_socket(std::move(own)),
                Link<FromServer, ToServer>::Handlers{on_message, [](const auto&) {}});
  link_->send(job_);
}

void Service::on(const Listening& listening) {
  server_port_ = listening.port;
  relay_waiting_callers();
}

void Service::relay_waiting_callers() {
  try {
    for (auto& [socket, said] : waiting_) {
      os::FileDescriptor server = os::connect_tcp(os::kLoopback, server_port_);
      if (!server) os::throw_errno("cannot connect");
      const auto relay = relays_.emplace(relays_.end());
      relay->emplace(loop_, std::move(socket), std::move(server), [this, relay] { relays_.erase(relay); });
      relay->value().to_server.write(said);
    }
  } catch (const std::system_error& error) {
    tell_(cluster::MpiServerLost{std::string("is out of reach: ") + error.what()});
  }
  waiting_.clear();
}

void Service::on(const RankIs& news) {
  states_[news.rank] = news.state;
  link_->send(Noted{});
}

void Service::on(const cluster::Fence& fence) {
  if (link_) link_->send(fence);
}

void Service::on_server_ended(os::ExitStatus status) {
  server_ = -1;
  if (door_) tell_(cluster::MpiServerLost{status.describe()});
}

void Service::stop() {
  door_.reset();
  relays_.clear();
  link_.reset();
}

}  // namespace muster::launcher::pmix
