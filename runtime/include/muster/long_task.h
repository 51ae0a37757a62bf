#pragma once

#include <memory>

// For work that `muster --hang-timeout` would take for a hang. Both may be used on any thread, by any rank
// alone, and under any launcher.
namespace muster {

/// While it lives, the rank may go without progress as long as in start-up or validation: for an hour, or for
/// the hang timeout if that is longer. The time does not count as training.
///
///     const muster::LongTask task;
///     render_samples(model);
class [[nodiscard]] LongTask {
 public:
  LongTask();
  LongTask(const LongTask&) = delete;
  LongTask& operator=(const LongTask&) = delete;
  ~LongTask() = default;

 private:
  std::shared_ptr<void> phase_;
};

/// Says that the rank has made progress, as a batch or a collective does. It takes a few nanoseconds.
void heartbeat();

}  // namespace muster
