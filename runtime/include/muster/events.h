#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

namespace muster {

/// What an Engine fires, in this order. A resumed run fires none of the epoch and iteration events again that
/// came before its checkpoint.
enum class Event {
  Restoring,  ///< first in every run: the moment to load a checkpoint
  Started,    ///< once in every run, resumed or not
  EpochStarted,
  IterationStarted,
  IterationCompleted,
  EpochCompleted,
  Recorded,   ///< State::recorded has values for loggers; not a place for collectives
  Settled,    ///< all that belongs to this step is done: the moment to save a checkpoint
  Saving,     ///< a checkpoint is about to be written: the moment for loggers to flush
  Completed,  ///< last in every run that did not throw, even if it had no step left to do
};

/// Where a run stands. It is the same on all ranks, but for the values that each has recorded.
struct State {
  std::int64_t step = 0;        ///< the current step, from 1, counted over all epochs
  std::int64_t epoch = 0;       ///< the current epoch, from 1
  std::int64_t epoch_step = 0;  ///< the current step within the epoch, from 1; 0 between epochs
  std::optional<std::int64_t> epoch_length{};  ///< steps in an epoch, if the data tells
  std::optional<std::int64_t> last_step{};     ///< the step with which the run ends, if that is known
  bool finished = false;                       ///< set before the last Settled
  std::map<std::string, double> metrics{};     ///< the latest value recorded under each name
  std::map<std::string, double> recorded{};    ///< those that loggers have not seen yet
};

/// Which occurrences of an event reach a handler.
struct Filter {
  /// Every n-th epoch for the two epoch events, and every n-th step for the others.
  std::int64_t every = 1;
};

/// Any function of a `const State&`, or of nothing.
class Handler {
 public:
  template <std::invocable<const State&> Function>
  Handler(Function function) : function_(std::move(function)) {}  // NOLINT(google-explicit-constructor)

  template <std::invocable<> Function>
  Handler(Function function)  // NOLINT(google-explicit-constructor)
      : function_([function = std::move(function)](const State&) mutable { function(); }) {}

  void operator()(const State& state) const { function_(state); }

 private:
  std::function<void(const State&)> function_;
};

}  // namespace muster
