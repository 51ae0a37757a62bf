#pragma once

#include <cstdint>
#include <filesystem>
#include <future>
#include <memory>

#include <muster/checkpoint_store.h>
#include <muster/engine.h>

namespace muster {

namespace checkpoint {
class Requests;
}

/// Saves all that an engine tracks in `run_folder`/checkpoints/, in the background, and has each run resume
/// from there. A run that ends or is suspended is saved too, and waits for the disk.
///
/// While the engine runs, SIGTERM, SIGUSR1 and the end of the allocation suspend it, and it throws Preempted.
class Checkpoint {
 public:
  explicit Checkpoint(std::filesystem::path run_folder, CheckpointOptions options = {});
  /// Collective.
  void attach_to(Engine& engine) const;

  /// Has the engine save after its current step. One rank may ask alone, on any thread, through any copy. The
  /// result is the checkpoint's step, or an Error, and comes with the first step that ends after it is on
  /// disk: so never wait for it in a handler.
  std::future<std::int64_t> request() const;

 private:
  std::filesystem::path run_folder_;
  CheckpointOptions options_;
  std::shared_ptr<checkpoint::Requests> requests_;
};

}  // namespace muster
