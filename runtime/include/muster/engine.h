#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include <muster/detail/feed.h>
#include <muster/events.h>
#include <muster/state_dict.h>
#include <muster/world.h>

namespace muster {

/// When a run ends: at whichever limit comes first, or with neither after one epoch. Both include the steps
/// of a restored checkpoint, so raising one extends a run that was saved as finished.
struct RunOptions {
  std::optional<std::int64_t> epochs{};
  std::optional<std::int64_t> max_steps{};
};

/// Runs a step function over data, and fires events. Every rank makes the same engine and runs it.
class Engine {
 public:
  explicit Engine(World& world) : Engine(world, 1) {}
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  /// The handlers of an event run in the order in which they were added.
  void on(Event event, Filter filter, Handler handler);
  void on(Event event, Handler handler) { on(event, {}, std::move(handler)); }

  /// The same, on rank 0 alone. A collective in such a handler throws at once, since it could only hang.
  void on_rank0(Event event, Filter filter, Handler handler);
  void on_rank0(Event event, Handler handler) { on_rank0(event, {}, std::move(handler)); }

  /// Adds a ready-made set of handlers, such as Checkpoint: anything with `attach_to(Engine&)`.
  template <typename Attachment>
  void attach(Attachment&& attachment) {
    std::forward<Attachment>(attachment).attach_to(*this);
  }

  /// Has checkpoints keep `part`, in place of any earlier one of that name. The engine itself tracks "engine"
  /// and, with a DataLoader, "data".
  void track(const std::string& name, Stateful part);

  /// Gives loggers a value for the current step. They log rank 0's.
  void record(const std::string& name, double value);

  /// Calls the handlers of an event.
  void fire(Event event);

  /// Calls `step` with each element of `data`, epoch after epoch. Every call counts from step 0, unless it
  /// restores a checkpoint. `data` is a DataLoader, or any other range: that is not sharded, and to resume in
  /// mid-epoch it is read past the steps done, so it must give the same elements again.
  template <typename Data, typename Step>
  const State& run(Data&& data, Step step, const RunOptions& options = {}) {
    if constexpr (requires { stateful(data); }) {
      track("data", stateful(data));
    }
    detail::RangeFeed<std::remove_reference_t<Data>, Step> feed(data, step);
    return drive(feed, options);
  }

  World& world() const { return world_; }
  const State& state() const { return state_; }
  const Parts& parts() const { return parts_; }

 protected:
  /// An engine that calls the step function with several batches in each step.
  Engine(World& world, std::int64_t accumulation);
  detail::BatchPlace batch_place() const { return place_; }

 private:
  /// Called after the last batch of each step.
  virtual void finish_step() {}

  const State& drive(detail::Feed& feed, const RunOptions& options);
  void advance(detail::Feed& feed);
  void feed_step(detail::Feed& feed);
  void publish_recorded();

  World& world_;
  std::int64_t accumulation_;
  detail::BatchPlace place_;
  State state_;
  bool publishing_ = false;
  Parts parts_;
  std::map<Event, std::deque<Handler>> handlers_;
};

}  // namespace muster
