#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace muster::launcher {

/// What to do when a job fails or is told to stop.
struct Policy {
  int max_restarts = 0;
  /// The time from a signal that stops the job to SIGKILL.
  std::chrono::milliseconds grace = std::chrono::seconds(30);
};

/// What the user asked for.
struct CommandLine {
  enum class Request { Run, Help, Version };

  Request request = Request::Run;
  std::optional<int> ranks{};
  Policy policy{};
  /// The program and its arguments, byte for byte.
  std::vector<std::string> command{};
};

/// Reads the words after `muster`. Throws InputError.
CommandLine parse_command_line(std::span<const std::string> words);

std::string help_text();

}  // namespace muster::launcher
