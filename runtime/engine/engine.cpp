#include <algorithm>
#include <limits>

#include <muster/engine.h>

#include "collectives/rank0_scope.h"
#include "runtime/checkpoint/entries.h"
#include "runtime/checkpoint/random_state.h"

namespace muster {
namespace {

constexpr std::int64_t kNoLimit = std::numeric_limits<std::int64_t>::max();

struct Limits {
  explicit Limits(const RunOptions& options)
      : epochs(options.epochs.value_or(options.max_steps ? kNoLimit : 1)),
        steps(options.max_steps.value_or(kNoLimit)) {
    if (epochs < 0 || steps < 0) throw InputError("epochs and max_steps cannot be negative");
  }

  bool reached(const State& state) const {
    const std::int64_t epochs_done = state.epoch_step == 0 ? state.epoch : state.epoch - 1;
    return epochs_done >= epochs || state.step >= steps;
  }

  std::optional<std::int64_t> last_step(std::optional<std::int64_t> epoch_length) const {
    std::int64_t by_epochs = 0;
    if (!epoch_length || __builtin_mul_overflow(epochs, *epoch_length, &by_epochs)) by_epochs = kNoLimit;
    const std::int64_t last = std::min(by_epochs, steps);
    return last == kNoLimit ? std::nullopt : std::optional(last);
  }

  std::int64_t epochs;
  std::int64_t steps;
};

std::optional<std::int64_t> steps_over(std::optional<std::int64_t> batches, std::int64_t accumulation) {
  if (!batches) return std::nullopt;
  return *batches / accumulation + (*batches % accumulation > 0 ? 1 : 0);
}

Stateful position_of(State& state, std::int64_t accumulation) {
  const auto save = [&state, accumulation] {
    StateDict saved = {{"step", checkpoint::number(state.step)},
                       {"epoch", checkpoint::number(state.epoch)},
                       {"epoch_step", checkpoint::number(state.epoch_step)}};
    if (accumulation > 1) saved["accumulation"] = checkpoint::number(accumulation);
    for (const auto& [name, value] : state.metrics) saved["metrics." + name] = checkpoint::number(value);
    return saved;
  };
  const auto load = [&state, accumulation](const StateDict& saved) {
    const std::int64_t before =
        saved.contains("accumulation") ? checkpoint::number_in<std::int64_t>(saved, "accumulation") : 1;
    if (before != accumulation) {
      throw InputError(
          c10::str("accumulation was ", before, " and is now ", accumulation,
                   ", which changes the batches of each step; set it back, or choose another folder"));
    }
    state.step = checkpoint::number_in<std::int64_t>(saved, "step");
    state.epoch = checkpoint::number_in<std::int64_t>(saved, "epoch");
    state.epoch_step = checkpoint::number_in<std::int64_t>(saved, "epoch_step");
    for (const auto& [name, value] : checkpoint::entries_under(saved, "metrics.")) {
      state.metrics[name] = checkpoint::number_in<double>(saved, "metrics." + name);
    }
  };
  return {save, load};
}

}  // namespace

Engine::Engine(World& world, std::int64_t accumulation) : world_(world), accumulation_(accumulation) {
  if (accumulation < 1) throw InputError(c10::str("accumulation must be at least 1, not ", accumulation));
  track("engine", position_of(state_, accumulation));
}

void Engine::on(Event event, Filter filter, Handler handler) {
  if (filter.every < 1) throw InputError(c10::str("every must be at least 1, not ", filter.every));
  const bool by_epoch = event == Event::EpochStarted || event == Event::EpochCompleted;
  handlers_[event].emplace_back([by_epoch, filter, handler = std::move(handler)](const State& state) {
    if ((by_epoch ? state.epoch : state.step) % filter.every == 0) handler(state);
  });
}

void Engine::on_rank0(Event event, Filter filter, Handler handler) {
  on(event, filter, [writes = world_.rank() == 0, handler = std::move(handler)](const State& state) {
    const collectives::Rank0Scope scope;
    if (writes) handler(state);
  });
}

void Engine::track(const std::string& name, Stateful part) { parts_[name] = std::move(part); }

void Engine::record(const std::string& name, double value) {
  if (name == "step" || name == "epoch") throw InputError("a metric cannot be named '" + name + "'");
  if (publishing_)
    throw Error("'" + name + "' was recorded at Event::Recorded, which is too late for some loggers");
  state_.metrics[name] = state_.recorded[name] = value;
}

void Engine::fire(Event event) {
  const std::deque<Handler>& handlers = handlers_[event];
  // NOLINTNEXTLINE(modernize-loop-convert): a handler may add others, which run from the next time on
  for (std::size_t i = 0, count = handlers.size(); i < count; ++i) handlers[i](state_);
}

const State& Engine::drive(detail::Feed& feed, const RunOptions& options) {
  const Limits limits(options);
  const std::optional<std::int64_t> epoch_length = steps_over(feed.length(), accumulation_);
  state_ = {.epoch_length = epoch_length, .last_step = limits.last_step(epoch_length)};
  publishing_ = false;
  fire(Event::Restoring);
  state_.finished = limits.reached(state_);
  if (state_.finished && state_.step > 0) {
    world_.log().info(
        c10::str("nothing to do: the run is already at step ", state_.step, ", in epoch ", state_.epoch));
  }
  // An unbroken run has not come by here at this step, so what the handlers draw must not count.
  const Stateful generators = checkpoint::random_state(world_.device());
  const StateDict resumed = state_.step > 0 ? generators.save() : StateDict();
  fire(Event::Started);
  generators.load(resumed);
  publish_recorded();
  if (!state_.finished && state_.epoch_step > 0) {
    if (!feed.seeks()) {
      world_.log().warn(
          "the data is no DataLoader, so it is read past the steps done; if it shuffles by itself, "
          "this epoch repeats some samples and misses others");
    }
    feed.open(state_.epoch - 1, state_.epoch_step * accumulation_);
  }
  while (!state_.finished) {
    advance(feed);
    publish_recorded();
    state_.finished = limits.reached(state_);
    fire(Event::Settled);
  }
  feed.close();
  fire(Event::Completed);
  publish_recorded();
  return state_;
}

// One step, with the start and the end of its epoch if they fall on it. Data that does not tell its length
// ends its epoch in a call of its own.
void Engine::advance(detail::Feed& feed) {
  if (state_.epoch_step == 0) {
    ++state_.epoch;
    fire(Event::EpochStarted);
    feed.open(state_.epoch - 1, 0);
  }
  const bool fetched = feed.fetch();
  if (fetched) {
    ++state_.step;
    ++state_.epoch_step;
    fire(Event::IterationStarted);
    feed_step(feed);
    fire(Event::IterationCompleted);
  }
  if (fetched && state_.epoch_step != state_.epoch_length) return;
  if (state_.epoch_step == 0) throw InputError(c10::str("the data has no batch for epoch ", state_.epoch));
  feed.close();
  fire(Event::EpochCompleted);
  state_.epoch_step = 0;
}

// The step's first batch has been fetched.
void Engine::feed_step(detail::Feed& feed) {
  const std::int64_t left = feed.length().value_or(kNoLimit) - (state_.epoch_step - 1) * accumulation_;
  place_ = {.count = std::clamp<std::int64_t>(left, 1, accumulation_)};
  feed.step();
  while (!place_.is_last() && feed.fetch()) {
    ++place_.index;
    feed.step();
  }
  finish_step();
}

void Engine::publish_recorded() {
  if (state_.recorded.empty()) return;
  const collectives::Rank0Scope scope;  // other ranks may have recorded nothing
  publishing_ = true;
  fire(Event::Recorded);
  publishing_ = false;
  state_.recorded.clear();
}

}  // namespace muster
