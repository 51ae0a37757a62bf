#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace muster::launcher {

/// Remembers the end of each rank's stderr. When one rank fails the others complain about it, and bury the
/// lines that tell why.
class LastWords {
 public:
  void record(int rank, std::string_view bytes, bool shown = true);

  /// The last few lines of `rank`, or none if the user has just seen them.
  std::vector<std::string> buried(int rank) const;

 private:
  std::vector<std::string> last_lines(int rank) const;

  std::unordered_map<int, std::string> tails_;
  std::optional<int> last_speaker_;
};

}  // namespace muster::launcher
