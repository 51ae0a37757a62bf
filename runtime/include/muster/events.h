#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <source_location>
#include <string>
#include <utility>

#include <muster/state.h>

namespace muster {

namespace detail {
class HandlerTable;
}

/// Something that handlers wait for. An Engine fires the ones below, in their order. A resumed run fires none
/// of the events of the steps before its checkpoint again.
class Event {
 public:
  /// An event of your own, for Engine::fire(). Those of one name are the same.
  explicit Event(std::string name) : Event(Kind::Custom, std::move(name)) {}

  static const Event Restoring;  ///< first in every run: the moment to load a checkpoint
  static const Event Started;    ///< once in every run, resumed or not
  static const Event EpochStarted;
  static const Event FetchStarted;    ///< before the engine asks the data for a batch
  static const Event FetchCompleted;  ///< when it has got one
  static const Event IterationStarted;
  static const Event GradientsReady;  ///< in a Trainer: they are reduced and unscaled, but not yet clipped
  static const Event IterationCompleted;
  static const Event EpochCompleted;
  /// Rank 0 has recorded `metric` in this step or its handlers, and State::metrics now has that value on all
  /// ranks. So decisions that are taken from it are the same everywhere.
  static Event measured(std::string metric) { return {Kind::Measured, std::move(metric)}; }
  static const Event Stopping;   ///< the run has been stopped or suspended
  static const Event Finishing;  ///< after the last step of a run that is done or stopped
  static const Event Recorded;   ///< State::recorded has values for loggers; not a place for collectives
  static const Event Settled;    ///< all that belongs to this step is done: the moment to save a checkpoint
  static const Event Saving;     ///< a checkpoint is about to be written: the moment for loggers to flush
  static const Event Completed;  ///< last in every run that has not failed, even one with no step left to do
  /// State::error is about to leave run(), perhaps on this rank alone; not a place for collectives.
  static const Event Failed;

  const std::string& name() const { return name_; }
  bool operator==(const Event&) const = default;

 private:
  friend class detail::HandlerTable;
  enum class Kind { OfEpoch, OfStep, OfBatch, Measured, Custom };
  Event(Kind kind, std::string name) : kind_(kind), name_(std::move(name)) {}

  Kind kind_;
  std::string name_;
};

inline const Event Event::Restoring{Kind::OfStep, "Restoring"};
inline const Event Event::Started{Kind::OfStep, "Started"};
inline const Event Event::EpochStarted{Kind::OfEpoch, "EpochStarted"};
inline const Event Event::FetchStarted{Kind::OfBatch, "FetchStarted"};
inline const Event Event::FetchCompleted{Kind::OfBatch, "FetchCompleted"};
inline const Event Event::IterationStarted{Kind::OfStep, "IterationStarted"};
inline const Event Event::GradientsReady{Kind::OfStep, "GradientsReady"};
inline const Event Event::IterationCompleted{Kind::OfStep, "IterationCompleted"};
inline const Event Event::EpochCompleted{Kind::OfEpoch, "EpochCompleted"};
inline const Event Event::Stopping{Kind::OfStep, "Stopping"};
inline const Event Event::Finishing{Kind::OfStep, "Finishing"};
inline const Event Event::Recorded{Kind::OfStep, "Recorded"};
inline const Event Event::Settled{Kind::OfStep, "Settled"};
inline const Event Event::Saving{Kind::OfStep, "Saving"};
inline const Event Event::Completed{Kind::OfStep, "Completed"};
inline const Event Event::Failed{Kind::OfStep, "Failed"};

/// Which occurrences of an event reach a handler: those that pass all that is set. The two epoch events are
/// numbered by their epoch; fetches, measurements and your own events by how often they have been fired in
/// the run; all others by their step. The numbers go on across a resume.
struct Filter {
  std::int64_t every = 1;              ///< every n-th
  std::optional<std::int64_t> once{};  ///< only the n-th
  std::function<bool(const State&)> when{};
};

/// Any function of a `const State&`, or of nothing. A profile names it by the line that it comes from.
class Handler {
 public:
  template <std::invocable<const State&> Function>
  // NOLINTNEXTLINE(google-explicit-constructor)
  Handler(Function function, std::source_location origin = std::source_location::current())
      : function_(std::move(function)), origin_(origin) {}

  template <std::invocable<> Function>
  // NOLINTNEXTLINE(google-explicit-constructor)
  Handler(Function function, std::source_location origin = std::source_location::current())
      : function_([function = std::move(function)](const State&) mutable { function(); }), origin_(origin) {}

  void operator()(const State& state) const { function_(state); }
  const std::source_location& origin() const { return origin_; }

 private:
  std::function<void(const State&)> function_;
  std::source_location origin_;
};

/// What Engine::on() returns, and Engine::remove() takes. The default stands for no handler.
enum class HandlerId : std::uint64_t {};

}  // namespace muster
