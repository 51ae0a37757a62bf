#pragma once

#include <cstdint>
#include <filesystem>

#include <muster/checkpoint_store.h>
#include <muster/engine.h>

namespace muster {

struct CheckpointOptions {
  /// Steps between checkpoints; with 0, one after each epoch. There is always one at the end of the run.
  std::int64_t every = 0;
  /// How many of the newest stay.
  int keep = CheckpointStoreOptions{}.keep;
};

/// Saves all that an engine tracks in `run_folder`/checkpoints/, and has each run resume from there.
class Checkpoint {
 public:
  explicit Checkpoint(std::filesystem::path run_folder, CheckpointOptions options = {});
  void attach_to(Engine& engine) const;

 private:
  std::filesystem::path run_folder_;
  CheckpointOptions options_;
};

}  // namespace muster
