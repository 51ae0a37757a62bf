#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "cluster/rank_environment.h"

/// What `muster` and the agent of a host say to each other. Messages arrive in order. One attempt is:
///
///     muster:  ReservePort (to rank 0's host)      Start        [Stop] [Kill]
///     agent:                       PortReserved        Output... RankEnded...  Idle
///
/// A message with members lists them in `fields`, in the order in which they travel.
namespace muster::cluster {

enum class Stream : std::uint8_t { Stdout, Stderr };

/// The most bytes in one Input or Output.
inline constexpr std::size_t kChunkSize = 65'536;

/// An agent stops reading a stream of its ranks while this many Outputs await their OutputTaken. So `muster`
/// can always read the link at once, however slow its own reader is, and no other message is held up.
inline constexpr int kOutputWindow = 16;

// From `muster` to an agent.

/// Asks for a port for rank 0 to listen on. The agent holds it until it is asked for the next.
struct ReservePort {
  int attempt = 0;
  static auto fields(auto& self) { return std::tie(self.attempt); }
};

/// Starts this host's ranks. The agent must be idle, and sends exactly one Idle in the end.
struct Start {
  std::vector<std::string> command{};
  Variables environment{};
  /// In the order of their local ranks.
  std::vector<int> ranks{};
  int world_size = 0;
  std::string master_address{};
  std::uint16_t master_port = 0;
  int attempt = 0;
  int terminal_columns = 0;
  static auto fields(auto& self) {
    return std::tie(self.command, self.environment, self.ranks, self.world_size, self.master_address,
                    self.master_port, self.attempt, self.terminal_columns);
  }
};

/// Passes a signal on to the ranks.
struct Notify {
  int signal = 0;
  static auto fields(auto& self) { return std::tie(self.signal); }
};

/// Asks the ranks to end, with this signal. Once they have, the agent kills what they left behind.
struct Stop {
  int signal = 0;
  static auto fields(auto& self) { return std::tie(self.signal); }
};

/// Kills the ranks and all their descendants.
struct Kill {};

/// The answer to InputWanted: more of rank 0's stdin, or no bytes at its end.
struct Input {
  std::string bytes{};
  static auto fields(auto& self) { return std::tie(self.bytes); }
};

/// One Output has left `muster`.
struct OutputTaken {
  Stream stream = Stream::Stdout;
  static auto fields(auto& self) { return std::tie(self.stream); }
};

using ToAgent = std::variant<ReservePort, Start, Notify, Stop, Kill, Input, OutputTaken>;

// From an agent to `muster`.

/// An agent's first message.
struct Ready {};

struct PortReserved {
  int attempt = 0;
  std::uint16_t port = 0;
  static auto fields(auto& self) { return std::tie(self.attempt, self.port); }
};

/// A ReservePort or Start has failed, and `muster` should exit with `status`.
struct StartFailed {
  int status = 0;
  std::string reason{};
  static auto fields(auto& self) { return std::tie(self.status, self.reason); }
};

/// A rank was killed by `signal` or, if that is 0, exited with `code`. Its last output may still follow.
struct RankEnded {
  int rank = 0;
  int code = 0;
  int signal = 0;
  static auto fields(auto& self) { return std::tie(self.rank, self.code, self.signal); }
};

/// No process of the attempt is left on this host, and all of its output has been sent.
struct Idle {};

struct InputWanted {};

/// Bytes as a rank wrote them. They may begin and end within a line.
struct Output {
  int rank = 0;
  Stream stream = Stream::Stdout;
  std::string bytes{};
  static auto fields(auto& self) { return std::tie(self.rank, self.stream, self.bytes); }
};

using FromAgent = std::variant<Ready, PortReserved, StartFailed, RankEnded, Idle, InputWanted, Output>;

}  // namespace muster::cluster
