#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include <muster/engine.h>

namespace muster {

struct WeightAverageOptions {
  /// What stays of the average in each update.
  double decay = 0.999;
  /// Steps between updates.
  std::int64_t every = 1;
  /// Has update n use a decay of at most n / (n + 9), so that the first weights are soon forgotten.
  bool warm_up = false;
};

/// An exponential moving average of a module's parameters and buffers, which starts as a copy at its first
/// update. Whole numbers, and tensors that hold an infinity, are copied. Copies of this object share the
/// average.
class WeightAverage {
 public:
  /// `module` must outlive it.
  explicit WeightAverage(torch::nn::Module& module, const WeightAverageOptions& options = {});

  /// Has the engine call update() after its steps, and checkpoints keep the average. Attach it before the
  /// evaluators that use it, or they see that of the step before.
  void attach_to(Engine& engine) const;
  void update() const;
  std::int64_t updates() const;

  /// Under the module's names and in its types. Before the first update, the module's own.
  StateDict weights() const;
  /// Calls `action` while the module has the averaged weights.
  void while_applied(const std::function<void()>& action) const;

  friend Stateful stateful(const WeightAverage& average);

 private:
  struct Average;
  std::shared_ptr<Average> average_;
};

Stateful stateful(const WeightAverage& average);

}  // namespace muster
