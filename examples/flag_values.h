#pragma once

#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <string>

#define CXXOPTS_NO_REGEX
#include <cxxopts.hpp>
#include <muster/checkpoint_options.h>
#include <muster/error.h>

// Reading the examples' command lines. All that is wrong throws muster::InputError.
namespace flag_values {

/// Every flag is declared as text: cxxopts would take "0.1x" for a number, and would not say which flag is
/// wrong.
inline auto text(const char* preset = nullptr) {
  return preset ? cxxopts::value<std::string>()->default_value(preset) : cxxopts::value<std::string>();
}

/// For --help, prints the help and exits.
inline cxxopts::ParseResult parse(cxxopts::Options& options, int argc, char** argv) try {
  options.set_width(110).allow_unrecognised_options().add_options()("h,help", "show this help");
  cxxopts::ParseResult given = options.parse(argc, argv);
  if (given.count("help") > 0) {
    std::cout << options.help();
    std::exit(0);
  }
  if (!given.unmatched().empty()) {
    throw muster::InputError("unknown argument '" + given.unmatched().front() + "'; see --help");
  }
  return given;
} catch (const cxxopts::exceptions::exception& error) {
  throw muster::InputError(std::string(error.what()) + "; see --help");
}

/// Nothing, if the flag has no default and was not given.
template <typename T = std::int64_t>
std::optional<T> number(const cxxopts::ParseResult& given, const std::string& flag, int lowest) {
  if (given.count(flag) == 0 && !given[flag].has_default()) return std::nullopt;
  const auto word = given[flag].as<std::string>();
  T value{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || end != word.data() + word.size() || !std::isfinite(value) ||
      value < T(lowest)) {
    throw muster::InputError("--" + flag + " takes a " + (std::is_integral_v<T> ? "whole " : "") +
                             "number from " + std::to_string(lowest) + " up, not '" + word + "'");
  }
  return value;
}

/// `kind` is "file" or "folder".
inline std::string path(const cxxopts::ParseResult& given, const std::string& flag, const std::string& kind) {
  if (given.count(flag) == 0 && !given[flag].has_default()) {
    throw muster::InputError("--" + flag + " is missing; see --help");
  }
  const auto& word = given[flag].as<std::string>();
  if (word.empty() || word.starts_with("--")) {
    throw muster::InputError("--" + flag + " takes a " + kind + ", not '" + word + "'");
  }
  return word;
}

/// What both examples have for their checkpoints.
inline void add_checkpoint_flags(cxxopts::Options& options) {
  options.add_options(
      "", {
              {"checkpoint-every", "steps between checkpoints; 0 for each epoch", text("100"), "STEPS"},
              {"checkpoint-interval", "the time between checkpoints, in place of steps", text(), "SECONDS"},
              {"keep", "how many of the newest checkpoints stay", text("3"), "N"},
              {"fresh", "start from step 0, and move the earlier run to previous-N/"},
              {"resume-from", "a checkpoint or a run folder to go on from", text(), "PATH"},
          });
}

inline muster::CheckpointOptions checkpoint_options(const cxxopts::ParseResult& given) {
  muster::CheckpointOptions options{.keep = *number<int>(given, "keep", 1),
                                    .fresh = given["fresh"].as<bool>()};
  if (const auto seconds = number<double>(given, "checkpoint-interval", 0))
    options.interval.emplace(*seconds);
  if (!options.interval || given.count("checkpoint-every") > 0)
    options.every = *number(given, "checkpoint-every", 0);
  if (given.count("resume-from") > 0) options.resume_from = path(given, "resume-from", "folder");
  return options;
}

}  // namespace flag_values
