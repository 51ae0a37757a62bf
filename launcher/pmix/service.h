#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "launcher/io/inlet.h"
#include "launcher/io/link.h"
#include "launcher/network/doorway.h"
#include "launcher/pmix/messages.h"
#include "os/exit_status.h"

namespace muster::launcher::pmix {

/// PMIx for the ranks of one attempt on this host, which is how an MPI program learns its world.
///
/// Most jobs never ask, so at first it only listens on loopback. When a caller names the attempt's secret
/// namespace, it starts the server as a child of this process, and from then on relays the callers' bytes.
class Service {
 public:
  /// `tell` sends to `muster`. Throws std::system_error.
  Service(EventLoop& loop, const cluster::Start& start, cluster::Variables environment,
          std::function<void(const cluster::FromAgent&)> tell);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  /// Removes the files of the server and the ranks, which should be gone.
  ~Service();

  /// Adds the variables that lead a rank here.
  void describe(int rank, cluster::Variables& variables) const;
  cluster::MpiState state_of(int rank) const;

  void on(const cluster::RankMap& map);
  void on(const cluster::Fence& fence);

  /// The server's process, or -1. The caller reaps it, and then calls on_server_ended().
  pid_t server() const { return server_; }
  void on_server_ended(os::ExitStatus status);
  /// Has the server clear up and end, within a second.
  void stop();

 private:
  /// Copies bytes both ways between a rank and the server, until either hangs up.
  struct Relay {
    Relay(EventLoop& loop, os::FileDescriptor rank, os::FileDescriptor server, const Callback& on_end);

    Outlet to_rank;
    Outlet to_server;
    Inlet from_rank;
    Inlet from_server;
  };

  void admit(os::FileDescriptor socket, const std::string& said);
  void start_server(const cluster::RankMap& map);
  void relay_waiting_callers();
  void on(const Listening& listening);
  void on(const RankIs& news);

  EventLoop& loop_;
  std::function<void(const cluster::FromAgent&)> tell_;
  Register job_;
  std::string host_name_;
  /// The job's, so that the server finds the libpmix and the TMPDIR that the ranks do.
  cluster::Variables environment_;
  std::optional<Doorway> door_;
  std::vector<std::pair<os::FileDescriptor, std::string>> waiting_;
  std::list<std::optional<Relay>> relays_;
  bool asked_ = false;
  pid_t server_ = -1;
  std::optional<Link<FromServer, ToServer>> link_;
  std::uint16_t server_port_ = 0;
  std::map<int, cluster::MpiState> states_;
};

}  // namespace muster::launcher::pmix
