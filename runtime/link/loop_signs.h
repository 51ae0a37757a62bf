#pragma once

#include <cstdint>
#include <optional>

#include "cluster/vital_signs.h"

/// What a step is depends on how much of the runtime a program uses. The outermost engine that learns counts
/// the steps; without one, the outermost loop over batches; and in a program without either, the model.
namespace muster::link {

/// Shows a loop over batches in the vitals, while it lives, and until a step begins elsewhere.
class LoopSigns {
 public:
  LoopSigns() = default;
  LoopSigns(const LoopSigns&) = delete;
  LoopSigns& operator=(const LoopSigns&) = delete;
  ~LoopSigns();

  /// The loop asks for a batch, which ends the step before. `number` counts from 1 over all epochs, if the
  /// loop knows it. A loop that is not `learning` is a validation.
  void fetching(bool learning, std::optional<std::int64_t> number = {});
  void fetched();
  /// The loop has done the step of its last batch.
  void ran_out();

 private:
  void end_step();

  bool learning_ = false;
  bool leads_ = false;
  bool in_step_ = false;
};

/// Shows the run of an engine in the vitals, while it lives.
class RunSigns {
 public:
  /// A run that is not `learning`, or lies within another, is a validation.
  explicit RunSigns(bool learning);
  RunSigns(const RunSigns&) = delete;
  RunSigns& operator=(const RunSigns&) = delete;
  ~RunSigns();

  /// Whether this run counts the steps. If not, the calls below only show that it gets on.
  bool leads() const { return leads_; }

  void stand_at(std::int64_t step) const;
  /// Asks for a batch, for the current step or else for the one after `steps_done`.
  void fetching(std::int64_t steps_done);
  void fetched();
  void begin_step() { in_step_ = true; }
  void end_step();

 private:
  bool leads_;
  bool in_step_ = false;
  cluster::InPhase phase_;
};

/// A distributed model begins a forward pass. Only from one that is `learning` to the end of backward is
/// haste expected: a program with a loader of its own does not tell what else it is at.
void note_forward(bool learning);
/// A backward pass has ended, and with it a step if the gradients were `reduced`.
void note_backward(bool reduced);

}  // namespace muster::link
