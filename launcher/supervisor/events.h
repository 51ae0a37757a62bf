#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cluster/link_messages.h"

/// What the Supervisor is told, and what it answers. A host is its index in the Plan.
namespace muster::launcher {

using Time = std::chrono::steady_clock::time_point;

/// A host that has no agent. `how` goes on from "the agent on HOST".
struct Absence {
  std::size_t host;
  std::string how;
};

namespace event {

struct Launched {};

struct Heard {
  std::size_t host;
  cluster::FromAgent message;
};

/// No process of the job is left on the host either.
struct AgentLost : Absence {};

/// The answer to action::Prepare, if the job can start.
struct Prepared {
  /// For each host.
  std::vector<int> rank_counts;
  /// The host of rank 0.
  std::size_t master;
};

/// The answer if it cannot: all that is wrong, in lines for the user.
struct Refused {
  std::vector<std::string> lines;
  int status;
};

struct Signalled {
  int signal;
};

/// Nobody reads `muster`'s stdout or stderr any more.
struct OutputClosed {};

/// The answer to action::FlushOutput. Unless it is `whole`, some output could not be written.
struct OutputFlushed {
  bool whole;
};

/// Needed only at the Supervisor's deadline, and harmless at any other time.
struct TimePassed {};

}  // namespace event

using Event = std::variant<event::Launched, event::Heard, event::AgentLost, event::Prepared, event::Refused,
                           event::Signalled, event::OutputClosed, event::OutputFlushed, event::TimePassed>;

namespace action {

struct SpawnAgents {
  std::vector<std::size_t> hosts;
};

/// Every host has answered or is `absent`. Place the ranks, check their hosts, and find the network.
struct Prepare {
  std::vector<Absence> absent;
};

/// Send cluster::Start. The rest of that message is in the Layout.
struct StartRanks {
  std::size_t host;
  int attempt;
  std::uint16_t master_port;
};

struct Send {
  std::size_t host;
  cluster::ToAgent message;
};

/// Tell the user this, in the midst of the ranks' output.
struct Say {
  std::string text;
};

/// Tell the user why an attempt failed, after all of its output. `rank` is the one to blame.
struct Report {
  std::string text;
  std::optional<int> rank;
};

struct FlushOutput {};

/// The last action. Close all links, which ends the agents.
struct Exit {
  int status;
};

}  // namespace action

using Action = std::variant<action::SpawnAgents, action::Prepare, action::StartRanks, action::Send,
                            action::Say, action::Report, action::FlushOutput, action::Exit>;

}  // namespace muster::launcher
