#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace muster::config {

inline constexpr std::int64_t kMaxFileBytes = 64 << 10;

/// A config as the user gave it.
struct Source {
  std::string file;  ///< its name, for messages
  std::string text;
  std::vector<std::string> settings{};  ///< each the KEY=VALUE of a --set
};

/// The text of a config file, however an editor has saved it. Throws InputError.
std::string read_text(const std::string& file);

}  // namespace muster::config
