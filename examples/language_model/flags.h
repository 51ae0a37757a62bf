#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include <muster/checkpoint_options.h>
#include <muster/precision.h>

struct Flags {
  std::filesystem::path text;
  std::filesystem::path output;
  std::int64_t steps;
  std::int64_t global_batch;
  std::int64_t accumulation;
  double lr;
  muster::Precision precision;
  std::int64_t context;
  std::int64_t layers;
  std::int64_t heads;
  std::uint64_t seed;
  muster::CheckpointOptions checkpoints;
  std::string backend;
  std::string device;
  int reproducible;
};

/// Throws muster::InputError for a wrong flag. For --help, prints the help and exits.
Flags parse_flags(int argc, char** argv);
