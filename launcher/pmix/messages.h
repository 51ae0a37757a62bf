#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "cluster/link_messages.h"

/// What an agent and its PMIx server say to each other.
namespace muster::launcher::pmix {

/// The one argument that makes `muster` a PMIx server.
inline constexpr std::string_view kServerFlag = "--pmix-server";

/// The server's name in PMIx, which the ranks are told before it exists.
inline constexpr const char* kServerNamespace = "muster-agent";

/// The server's first message.
struct Register {
  std::string job_namespace{};
  /// For all that the server and the ranks' MPI library put on disk.
  std::string folder{};
  cluster::RankMap map{};
  /// The server's own host in `map`, and the program of each of its ranks.
  int host = 0;
  std::vector<int> programs{};
  static auto fields(auto& self) {
    return std::tie(self.job_namespace, self.folder, self.map, self.host, self.programs);
  }
};

/// The answer to the oldest open RankIs.
struct Noted {};

using ToServer = std::variant<Register, Noted, cluster::Fence>;

struct Listening {
  std::uint16_t port = 0;
  static auto fields(auto& self) { return std::tie(self.port); }
};

/// The rank waits for Noted, so the agent knows this before the rank can end.
struct RankIs {
  int rank = 0;
  cluster::MpiState state = cluster::MpiState::Started;
  static auto fields(auto& self) { return std::tie(self.rank, self.state); }
};

using FromServer =
    std::variant<Listening, RankIs, cluster::MpiAborted, cluster::MpiServerLost, cluster::Fence>;

}  // namespace muster::launcher::pmix
