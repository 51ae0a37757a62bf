#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "cluster/link_messages.h"

/// What the Supervisor is told, and what it answers. A host is its index in the Placement.
namespace muster::launcher {

using Time = std::chrono::steady_clock::time_point;

namespace event {

struct Launched {};

struct Heard {
  std::size_t host;
  cluster::FromAgent message;
};

/// The host has no agent, and no process of the job. `how` goes on from "the agent on HOST".
struct AgentLost {
  std::size_t host;
  std::string how;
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

using Event = std::variant<event::Launched, event::Heard, event::AgentLost, event::Signalled,
                           event::OutputClosed, event::OutputFlushed, event::TimePassed>;

namespace action {

struct SpawnAgent {
  std::size_t host;
};

/// Send cluster::Start. The rest of that message is in the Plan.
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

using Action = std::variant<action::SpawnAgent, action::StartRanks, action::Send, action::Say, action::Report,
                            action::FlushOutput, action::Exit>;

}  // namespace muster::launcher
