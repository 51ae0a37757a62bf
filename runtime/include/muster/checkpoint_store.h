#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include <muster/state_dict.h>
#include <muster/world.h>

namespace muster {

namespace formats {
class CheckpointFolder;
}

struct CheckpointStoreOptions {
  /// How many of the newest checkpoints stay.
  int keep = 3;
};

/// The checkpoints of a run, in `run_folder`/checkpoints/, for a program with its own loop. Each rank's
/// random state is kept beside the parts, under the name "random".
///
/// Every call is collective. Only rank 0 touches the folder, and what fails there throws on all ranks.
class CheckpointStore {
 public:
  /// Creates the folder, and holds it against other jobs.
  CheckpointStore(World& world, const std::filesystem::path& run_folder, CheckpointStoreOptions options = {});
  ~CheckpointStore();

  /// Loads the newest whole checkpoint into `parts` and returns its step; nothing, if the run has none yet.
  /// Throws InputError if all are damaged, or if the newest does not fit the parts.
  std::optional<std::int64_t> restore(const Parts& parts);

  /// Returns once the checkpoint is safe on disk. Does nothing for the step last saved or restored.
  void save(std::int64_t step, const Parts& parts);

 private:
  World& world_;
  CheckpointStoreOptions options_;
  std::unique_ptr<formats::CheckpointFolder> folder_;  // on rank 0
  std::optional<std::int64_t> newest_;
};

}  // namespace muster
