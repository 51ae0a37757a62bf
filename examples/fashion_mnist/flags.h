#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include <muster/checkpoint_options.h>

struct Flags {
  std::filesystem::path data;
  std::filesystem::path output;
  std::int64_t epochs;
  std::optional<std::int64_t> max_steps;
  std::int64_t global_batch;
  double lr;
  std::uint64_t seed;
  muster::CheckpointOptions checkpoints;
  std::string backend;
  std::string device;
  int reproducible;
  std::optional<std::int64_t> crash_at;
};

/// Throws muster::InputError for a wrong flag. For --help, prints the help and exits.
Flags parse_flags(int argc, char** argv);
