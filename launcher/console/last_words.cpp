#include "launcher/console/last_words.h"

#include <algorithm>
#include <sstream>

namespace muster::launcher {
namespace {

constexpr std::size_t kTailSize = 2048;
constexpr std::size_t kLinesRepeated = 3;
constexpr int kNobody = -1;

std::string_view tail_of(std::string_view text) {
  return text.substr(text.size() - std::min(text.size(), kTailSize));
}

}  // namespace

void LastWords::record(int rank, std::string_view bytes, bool shown) {
  std::string& tail = tails_[rank];
  tail += tail_of(bytes);
  tail.erase(0, tail.size() - tail_of(tail).size());
  if (bytes.find('\n') != std::string_view::npos) last_speaker_ = shown ? rank : kNobody;
}

std::vector<std::string> LastWords::buried(int rank) const {
  if (!last_speaker_) return {};
  std::vector<std::string> lines = last_lines(rank);
  // Ranks often fail alike, and then it does not matter whose copy of the message came last.
  const std::vector<std::string> in_view = last_lines(*last_speaker_);
  if (!lines.empty() && !in_view.empty() && lines.back() == in_view.back()) return {};
  return lines;
}

std::vector<std::string> LastWords::last_lines(int rank) const {
  const auto tail = tails_.find(rank);
  if (tail == tails_.end()) return {};

  std::vector<std::string> lines;
  std::istringstream text(tail->second);
  for (std::string line; std::getline(text, line);) {
    const bool is_live_bar = text.eof() && line.find('\r') != std::string::npos;
    if (line.ends_with('\r')) line.pop_back();
    line.erase(0, line.rfind('\r') + 1);  // All before it has been drawn over.
    if (!line.empty() && !is_live_bar) lines.push_back(line);
    if (lines.size() > kLinesRepeated) lines.erase(lines.begin());
  }
  return lines;
}

}  // namespace muster::launcher
