#include <algorithm>
#include <array>
#include <iomanip>
#include <map>
#include <memory>
#include <sstream>
#include <vector>

#include <ATen/ATen.h>
#include <muster/profiler.h>

#include "runtime/checkpoint/entries.h"
#include "runtime/handlers/handler_state.h"

namespace muster {
namespace {

constexpr std::array<const char*, 3> kPhases = {"data", "step", "communication wait"};

struct Cost {
  double seconds = 0;
  double calls = 0;
};
using Costs = std::map<std::string, Cost>;

// Those of the engine's current run, on top of those that came `before` it.
Costs costs_of(const Engine& engine, const Costs& before) {
  const Profile profile = engine.profile();
  Costs costs = {{kPhases[0], {profile.data.count()}},
                 {kPhases[1], {profile.step.count()}},
                 {kPhases[2], {profile.communication_wait.count()}}};
  for (const Profile::OfHandler& handler : profile.handlers) {
    // No report comes after the last two.
    if (handler.name == "Profiler" || handler.event == Event::Completed.name() ||
        handler.event == Event::Failed.name())
      continue;
    costs[handler.name + " at " + handler.event] = {handler.time.count(), static_cast<double>(handler.calls)};
  }
  for (auto& [name, cost] : costs) {
    if (!before.contains(name)) continue;
    cost.seconds += before.at(name).seconds;
    cost.calls += before.at(name).calls;
  }
  return costs;
}

class ProfileTable {
 public:
  explicit ProfileTable(const Costs& costs) {
    for (const auto& [name, cost] : costs) {
      total_ += cost.seconds;
      width_ = std::max(width_, static_cast<int>(name.size()));
    }
    text_ << std::fixed;
  }

  void add_phase(const std::string& name, const at::Tensor& by_rank) {
    add_time(name, by_rank[0].item<double>());
    if (by_rank.numel() == 1) return;
    text_ << "  most on rank " << by_rank.argmax().item<int>() << ": " << std::setprecision(3)
          << by_rank.max().item<double>() << " s";
  }

  void add_handler(const std::string& name, const Cost& cost) {
    if (cost.calls == 0) {
      add_name(name);
      text_ << "  not triggered";
    } else {
      add_time(name, cost.seconds);
      text_ << "  " << std::setprecision(0) << cost.calls << (cost.calls == 1 ? " call" : " calls");
    }
  }

  std::string text() const { return text_.str(); }

 private:
  void add_name(const std::string& name) {
    text_ << "\n  " << std::left << std::setw(width_) << name << std::right;
  }

  void add_time(const std::string& name, double seconds) {
    add_name(name);
    text_ << std::setprecision(3) << std::setw(13) << seconds << " s" << std::setprecision(1) << std::setw(7)
          << (total_ > 0 ? 100 * seconds / total_ : 0) << '%';
  }

  double total_ = 0;
  int width_ = 0;
  std::ostringstream text_;
};

// Collective.
void log_profile(const Engine& engine, Costs costs) {
  ProfileTable table(costs);
  for (const char* phase : kPhases) {
    table.add_phase(phase,
                    engine.world().communicator().all_gather(checkpoint::number(costs[phase].seconds)));
    costs.erase(phase);
  }
  std::vector<std::pair<std::string, Cost>> handlers(costs.begin(), costs.end());
  std::ranges::stable_sort(handlers, std::greater(), [](const auto& row) {
    return std::pair(row.second.calls > 0, row.second.seconds);
  });
  for (const auto& [name, cost] : handlers) table.add_handler(name, cost);
  engine.world().log().info(c10::str("rank 0's time up to step ", engine.state().step, ":", table.text()));
}

}  // namespace

Profiler::Profiler(ProfilerOptions options) : options_(options) {
  if (options.every_epochs < 0) throw InputError("every_epochs cannot be negative");
}

void Profiler::attach_to(Engine& engine) const {
  const auto before = std::make_shared<Costs>();
  const auto save = [&engine, before] {
    StateDict saved;
    for (const auto& [name, cost] : costs_of(engine, *before))
      saved[name] = at::tensor({cost.seconds, cost.calls}, at::kDouble);
    return saved;
  };
  const auto load = [before](const StateDict& saved) {
    for (const auto& [name, any] : saved) {
      const at::Tensor pair = checkpoint::tensor_in(saved, name, at::empty(2, at::kDouble));
      (*before)[name] = {pair[0].item<double>(), pair[1].item<double>()};
    }
  };
  handlers::track_beside(engine, "profiler", {.save = save, .load = load, .per_rank = true});
  handlers::on_fresh_start(engine, [before] { before->clear(); });
  if (options_.every_epochs > 0) {
    const auto due = [every = options_.every_epochs](const State& state) {
      return state.epoch_step == 0 && state.epoch % every == 0 && state.outcome == Outcome::Running;
    };
    engine.on(Event::Settled, {.when = due},
              [&engine, before] { log_profile(engine, costs_of(engine, *before)); });
  }
  engine.on(Event::Completed,
            [&engine, before] { log_profile(engine, *before = costs_of(engine, *before)); });
}

}  // namespace muster
