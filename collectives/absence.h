#pragma once

#include <chrono>
#include <sstream>
#include <string>
#include <vector>

// The words in which every back end reports ranks that are not there.
namespace muster::collectives {

/// "rank 1", "ranks 1, 2", or the first few of many.
inline std::string name_ranks(const std::vector<int>& ranks) {
  constexpr std::size_t kMostNamed = 8;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t i = 0; i < ranks.size() && i < kMostNamed; ++i) {
    text += (i == 0 ? "" : ", ") + std::to_string(ranks[i]);
  }
  if (ranks.size() > kMostNamed) text += " and " + std::to_string(ranks.size() - kMostNamed) + " more";
  return text;
}

inline std::string did_not_arrive(const std::vector<int>& ranks, std::chrono::duration<double> timeout) {
  std::ostringstream text;
  text << name_ranks(ranks) << " did not arrive within " << timeout.count() << " s";
  return text.str();
}

}  // namespace muster::collectives
