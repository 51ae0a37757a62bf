#include "flags.h"

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <iostream>

#define CXXOPTS_NO_REGEX
#include <cxxopts.hpp>
#include <muster/error.h>

namespace {

// cxxopts would take "0.1x" for a number, and would not say which flag is wrong.
template <typename T = std::int64_t>
std::optional<T> number(const cxxopts::ParseResult& given, const std::string& flag, int lowest) {
  if (given.count(flag) == 0 && !given[flag].has_default()) return std::nullopt;
  const auto text = given[flag].as<std::string>();
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value) ||
      value < T(lowest)) {
    throw muster::InputError("--" + flag + " takes a " + (std::is_integral_v<T> ? "whole " : "") +
                             "number from " + std::to_string(lowest) + " up, not '" + text + "'");
  }
  return value;
}

std::string folder(const cxxopts::ParseResult& given, const std::string& flag) {
  const auto& path = given[flag].as<std::string>();
  if (path.empty() || path.starts_with("--")) {
    throw muster::InputError("--" + flag + " takes a folder, not '" + path + "'");
  }
  return path;
}

}  // namespace

Flags parse_flags(int argc, char** argv) try {
  cxxopts::Options options("fashion_mnist", "Trains a small CNN on Fashion-MNIST. Run it again to resume.");
  const auto text = [](const char* preset = nullptr) {
    return preset ? cxxopts::value<std::string>()->default_value(preset) : cxxopts::value<std::string>();
  };
  options.set_width(110).allow_unrecognised_options().add_options(
      "",
      {
          {"data", "the four IDX files", text("/usr/share/datasets/fashion-mnist"), "DIR"},
          {"output", "checkpoints, logs and final weights", text("runs/fashion_mnist"), "DIR"},
          {"epochs", "passes over the training set", text("2"), "N"},
          {"max-steps", "stop early, after this step", text(), "N"},
          {"global-batch", "samples in a step, over all ranks", text("128"), "N"},
          {"lr", "the peak learning rate", text("0.1"), "X"},
          {"seed", "of weights, data order, flips and dropout", text("1"), "N"},
          {"checkpoint-every", "steps between checkpoints; 0 for each epoch", text("100"), "STEPS"},
          {"backend", "auto, nccl, gloo, mpi or shm", text("auto"), "NAME"},
          {"device", "auto, cpu, cuda or cuda:N", text("auto"), "NAME"},
          {"crash-at", "the last rank kills itself at this step, on the first attempt only", text(), "STEP"},
          {"h,help", "show this help"},
      });
  const cxxopts::ParseResult given = options.parse(argc, argv);
  if (given.count("help") > 0) {
    std::cout << options.help();
    std::exit(0);
  }
  if (!given.unmatched().empty()) {
    throw muster::InputError("unknown argument '" + given.unmatched().front() + "'; see --help");
  }
  return {.data = folder(given, "data"),
          .output = folder(given, "output"),
          .epochs = *number(given, "epochs", 1),
          .max_steps = number(given, "max-steps", 1),
          .global_batch = *number(given, "global-batch", 1),
          .lr = *number<double>(given, "lr", 0),
          .seed = *number<std::uint64_t>(given, "seed", 0),
          .checkpoint_every = *number(given, "checkpoint-every", 0),
          .backend = given["backend"].as<std::string>(),
          .device = given["device"].as<std::string>(),
          .crash_at = number(given, "crash-at", 1)};
} catch (const cxxopts::exceptions::exception& error) {
  throw muster::InputError(std::string(error.what()) + "; see --help");
}
