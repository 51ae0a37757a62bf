#include "cluster/spelling.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace muster {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string_view> closest_name(std::string_view written,
                                             std::span<const std::string_view> names) {
  std::optional<std::string_view> closest;
  // A name that overlaps counts as one slip away. Among equals, the true distance decides.
  std::pair<std::size_t, std::size_t> least{std::min<std::size_t>(written.size() / 2, 2) + 1, 0};
  for (const std::string_view name : names) {
    const bool overlaps =
        written.size() >= 3 && (name.find(written) != std::string_view::npos || written.starts_with(name));
    const std::size_t edits = edit_distance(written, name);
    const std::pair<std::size_t, std::size_t> distance{overlaps ? 1 : edits, edits};
    if (distance < least) {
      least = distance;
      closest = name;
    }
  }
  return closest;
}

std::string in_quotes(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  constexpr std::size_t kMostShown = 200;
  std::string result = "'";
  for (const char letter : text.substr(0, kMostShown)) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < 0x20 || byte == 0x7f) {
      result += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
    } else {
      result += letter;
    }
  }
  return result + (text.size() > kMostShown ? "...'" : "'");
}

}  // namespace muster
