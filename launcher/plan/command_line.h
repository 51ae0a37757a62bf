#pragma once

#include <chrono>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/plan/plan.h"

namespace muster::launcher {

/// One use of a flag, or of an MCA key that stands for one.
struct Setting {
  /// Flag::name(), or that of a setting which only an MCA key can make.
  std::string name;
  /// Two words are joined as KEY=VALUE.
  std::string value;
  /// What to call it in a message.
  std::string origin;

  int number(int lowest, int highest) const;
  /// The value and its bounds are in seconds.
  std::chrono::milliseconds duration(double lowest, int highest) const;
  /// Throws an InputError that shows the setting and what it `must` be.
  [[noreturn]] void refuse(const std::string& must) const;
};

/// In rising order of precedence.
struct Settings {
  std::vector<Setting> all{};

  /// Null if there is none.
  const Setting* last(std::string_view name) const;
  bool has(std::string_view name) const { return last(name) != nullptr; }
};

/// What stands between two colons, or on a line of an appfile.
struct Context {
  Settings settings{};
  std::vector<std::string> command{};
};

struct CommandLine {
  /// Those of all contexts, for the flags that concern the whole job.
  Settings settings{};
  /// There is at least one, and each has a command, unless help or the version is asked for.
  std::vector<Context> contexts{};
  std::vector<std::string> notices{};
};

/// Reads the words after `muster`, and any appfile. Throws InputError.
CommandLine parse_command_line(std::span<const std::string> words, const Surroundings& surroundings);

}  // namespace muster::launcher
