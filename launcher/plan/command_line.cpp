#include "launcher/plan/command_line.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <string_view>

#include <cxxopts.hpp>
#include <muster/error.h>

#include "cluster/rank_environment.h"
#include "launcher/plan/spelling.h"

namespace muster::launcher {
namespace {

constexpr int kMaxRestarts = 1'000'000;
constexpr int kMaxGraceSeconds = 86'400;

cxxopts::Options declare_options() {
  cxxopts::Options options("muster", "Runs the ranks of a job, and restarts them when one fails.\n");
  options.custom_help("[FLAGS] PROGRAM [ARGS...]").set_width(100);
  // Values are taken as text, so that the message about a wrong one can name its flag and its range.
  const auto text = [] { return cxxopts::value<std::string>(); };
  auto add = options.add_options();
  add("n,np", "Run N ranks; also -c (default: one per core)", text(), "N");
  add("max-restarts", "Restart the job up to N times after a failure (default: 0)", text(), "N");
  add("grace", "Time for ranks to end after Ctrl-C, SIGTERM or SIGHUP (default: 30)", text(), "SECONDS");
  add("h,help", "Print this help");
  add("V,version", "Print the version");
  return options;
}

struct Flag {
  std::string name;
  bool takes_value;
};

/// Every spelling of every flag, without dashes.
using Spellings = std::map<std::string, Flag, std::less<>>;

Spellings spellings_of(const cxxopts::Options& options) {
  Spellings spellings;
  for (const cxxopts::HelpOptionDetails& option : options.group_help("").options) {
    const Flag flag{option.l.front(), !option.is_boolean};
    spellings.emplace(flag.name, flag);
    if (!option.s.empty()) spellings.emplace(option.s, flag);
  }
  spellings.emplace("c", spellings.at("np"));
  return spellings;
}

const Flag& find_flag(const Spellings& spellings, std::string_view written) {
  const std::string_view name = written.substr(written.starts_with("--") ? 2 : 1);
  if (const auto found = spellings.find(name); found != spellings.end()) return found->second;

  std::vector<std::string_view> names;
  for (const auto& [spelling, flag] : spellings) names.emplace_back(flag.name);
  const std::optional<std::string_view> meant = closest_name(name, names);
  throw InputError("unknown flag " + in_quotes(written) + "; " +
                   (meant ? "did you mean --" + std::string(*meant) + "?" : "see `muster --help`"));
}

/// Takes the flags off the front of `words`, and rewrites them from mpirun's habits to those of cxxopts.
std::vector<std::string> take_flags(const Spellings& spellings, std::span<const std::string>& words) {
  const auto take_word = [&]() -> const std::string& {
    return std::exchange(words, words.subspan(1)).front();
  };
  std::vector<std::string> flags;
  while (!words.empty() && words.front().starts_with('-')) {
    const std::string& word = take_word();
    if (word == "--") break;
    const std::size_t equals = word.find('=');
    const std::string written = word.substr(0, equals);
    const Flag& flag = find_flag(spellings, written);

    flags.push_back("--" + flag.name);
    if (equals != std::string::npos) {
      if (!flag.takes_value) throw InputError(written + " takes no value");
      flags.push_back(word.substr(equals + 1));
    } else if (flag.takes_value) {
      if (words.empty()) throw InputError(written + " needs a value");
      flags.push_back(take_word());
    }
  }
  return flags;
}

template <class Number>
std::optional<Number> number(const cxxopts::ParseResult& flags, const std::string& name, int lowest,
                             int highest) {
  if (flags.count(name) == 0) return std::nullopt;
  const auto& text = flags[name].as<std::string>();
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= lowest && value <= highest)
    return value;
  throw InputError("--" + name + " is " + in_quotes(text) + " but must be a " +
                   (std::is_integral_v<Number> ? "whole number" : "number") + " from " +
                   std::to_string(lowest) + " to " + std::to_string(highest));
}

}  // namespace

CommandLine parse_command_line(std::span<const std::string> words) {
  cxxopts::Options options = declare_options();
  const std::vector<std::string> rewritten = take_flags(spellings_of(options), words);
  std::vector<const char*> argv{"muster"};
  for (const std::string& word : rewritten) argv.push_back(word.c_str());
  const cxxopts::ParseResult flags = options.parse(static_cast<int>(argv.size()), argv.data());

  if (flags.count("help") > 0) return {.request = CommandLine::Request::Help};
  if (flags.count("version") > 0) return {.request = CommandLine::Request::Version};

  CommandLine line{.ranks = number<int>(flags, "np", 1, cluster::kMaxRanks),
                   .command = {words.begin(), words.end()}};
  if (const auto restarts = number<int>(flags, "max-restarts", 0, kMaxRestarts)) {
    line.policy.max_restarts = *restarts;
  }
  if (const auto seconds = number<double>(flags, "grace", 0, kMaxGraceSeconds)) {
    line.policy.grace =
        std::chrono::round<std::chrono::milliseconds>(std::chrono::duration<double>(*seconds));
  }
  if (line.command.empty()) throw InputError("no program to run; usage: muster [-np N] PROGRAM [ARGS...]");
  return line;
}

std::string help_text() {
  return declare_options().help() +
         "\nAs with mpirun, a flag takes one dash or two, and all from PROGRAM on belongs to the program.\n";
}

}  // namespace muster::launcher
