#include "runtime/link/stack_text.h"

#include <algorithm>
#include <utility>

namespace muster::link {
namespace {

constexpr std::size_t kLongestCycle = 16;
constexpr std::size_t kInnerLines = 50;
constexpr std::size_t kOuterLines = 14;

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
}

// The length of the operator's name that `text` starts with, whose brackets are none; or else 1.
std::size_t token_length(std::string_view text) {
  constexpr std::string_view kOperator = "operator";
  if (!text.starts_with(kOperator)) return 1;
  if (text.substr(kOperator.size()).starts_with("()")) return kOperator.size() + 2;
  return std::min(text.find_first_not_of("<>=-", kOperator.size()), text.size());
}

std::string without_brackets_deeper_than(int limit, std::string_view name) {
  std::string kept;
  int depth = 0;
  while (!name.empty()) {
    const std::string_view token = name.substr(0, token_length(name));
    name.remove_prefix(token.size());
    if (token == ">" || token == ")") --depth;
    if (depth <= limit) kept += token;
    if ((token == "<" || token == "(") && depth++ == limit && !name.starts_with(')')) kept += "...";
  }
  return kept;
}

struct Cycle {
  std::size_t length = 1;
  std::size_t rounds = 1;
};

// The shortest cycle that `frames` start with at least three times over.
Cycle cycle_at(std::span<const std::string> frames) {
  for (std::size_t length = 1; length <= kLongestCycle; ++length) {
    std::size_t end = length;
    while (end < frames.size() && frames[end] == frames[end - length]) ++end;
    if (end >= 3 * length) return {length, end / length};
  }
  return {};
}

}  // namespace

std::string shorten_name(std::string name) {
  replace_all(name, "(anonymous namespace)::", "");
  replace_all(name, "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >",
              "std::string");
  for (int depth = 4; depth >= 0 && name.size() > kLongestName; --depth) {
    name = without_brackets_deeper_than(depth, name);
  }
  if (name.size() > kLongestName) name.replace(kLongestName - 3, std::string::npos, "...");
  return name;
}

std::string list_frames(const std::vector<std::string>& frames) {
  std::vector<std::string> lines;
  for (std::size_t at = 0; at < frames.size();) {
    const auto [length, rounds] = cycle_at(std::span(frames).subspan(at));
    for (std::size_t i = at; i < at + length; ++i) lines.push_back("#" + std::to_string(i) + " " + frames[i]);
    if (rounds > 1) {
      lines.push_back("... " +
                      (length == 1 ? "that frame " : "those " + std::to_string(length) + " frames ") +
                      std::to_string(rounds - 1) + " times more");
    }
    at += length * rounds;
  }
  if (lines.size() > kInnerLines + kOuterLines + 1) {
    *lines.erase(lines.begin() + kInnerLines, lines.end() - kOuterLines - 1) = "...";
  }
  std::string text;
  for (const std::string& line : lines) text += "  " + line + "\n";
  return text;
}

}  // namespace muster::link
