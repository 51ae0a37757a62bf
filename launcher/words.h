#pragma once

#include <chrono>
#include <sstream>
#include <string>
#include <vector>

/// Lists and times, as `muster`'s messages give them.
namespace muster::launcher {

inline std::string joined(const std::vector<std::string>& items, const std::string& separator) {
  std::string text;
  for (const std::string& item : items) text += (&item == items.data() ? "" : separator) + item;
  return text;
}

/// "a, b, c", or the first few of many.
inline std::string some_of(const std::vector<std::string>& items) {
  constexpr std::ptrdiff_t kMostNamed = 8;
  if (std::ssize(items) <= kMostNamed) return joined(items, ", ");
  return joined({items.begin(), items.begin() + kMostNamed}, ", ") + " and " +
         std::to_string(std::ssize(items) - kMostNamed) + " more";
}

inline std::string in_seconds(std::chrono::duration<double> time) {
  std::ostringstream text;
  text << time.count() << " s";
  return text.str();
}

}  // namespace muster::launcher
