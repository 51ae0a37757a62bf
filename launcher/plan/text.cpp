#include "launcher/plan/text.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include <muster/error.h>

#include "cluster/spelling.h"

namespace muster::launcher {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

/// Appends what stands between the quote at `text[at]` and its partner, and returns the partner's index.
std::size_t append_quoted(std::string_view text, std::size_t at, std::string& word) {
  const char quote = text[at];
  for (++at; at < text.size() && text[at] != quote; ++at) {
    if (quote == '"' && text[at] == '\\' && text.substr(at + 1, 1).find_first_of("\"\\$`") != kNone) ++at;
    word += text[at];
  }
  return at;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (std::size_t start = text.find_first_not_of(separators); start != kNone;) {
    const std::size_t end = text.find_first_of(separators, start);
    pieces.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return pieces;
}

std::vector<std::string> shell_words(std::string_view what, std::string_view text) {
  std::vector<std::string> words;
  bool between_words = true;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == ' ' || letter == '\t' || letter == '\n') {
      between_words = true;
    } else if (letter == '#' && between_words) {
      at = std::min(text.find('\n', at), text.size());
    } else {
      if (std::exchange(between_words, false)) words.emplace_back();
      if (letter == '\'' || letter == '"') {
        at = append_quoted(text, at, words.back());
        if (at == text.size()) throw InputError(std::string(what) + " has a quote that is not closed");
      } else {
        if (letter == '\\' && at + 1 < text.size()) ++at;
        words.back() += text[at];
      }
    }
  }
  return words;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string count_of(long long count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

std::optional<int> to_number(std::string_view text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || text.starts_with('-')) return std::nullopt;
  return value;
}

int whole_number(std::string_view what, std::string_view text, int lowest, int highest) {
  if (const auto value = to_number(text); value && *value >= lowest && *value <= highest) return *value;
  throw InputError(std::string(what) + " is " + in_quotes(text) + " but must be a whole number from " +
                   std::to_string(lowest) + " to " + std::to_string(highest));
}

void for_each_line(std::string_view path, std::string_view text,
                   const std::function<void(std::string_view line)>& visit) {
  if (text.find('\0') != kNone) {
    throw InputError(in_quotes(path) + " is UTF-16 or not text at all; save it as UTF-8");
  }
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    try {
      visit(line);
    } catch (const InputError& error) {
      throw InputError(in_quotes(path) + ", line " + std::to_string(number) + ": " + error.what());
    }
    text.remove_prefix(line.size());
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
}

std::vector<std::string_view> tokens_of(std::string_view line) {
  std::vector<std::string_view> tokens;
  for (std::string_view word : split(line.substr(0, line.find('#')))) {
    while (!word.empty()) {
      tokens.push_back(word.substr(0, word.starts_with('=') ? 1 : word.find('=')));
      word.remove_prefix(tokens.back().size());
    }
  }
  return tokens;
}

}  // namespace muster::launcher
