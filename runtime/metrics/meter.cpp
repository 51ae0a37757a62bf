#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include <ATen/ATen.h>
#include <muster/meter.h>
#include <muster/precision.h>

#include "runtime/checkpoint/entries.h"
#include "runtime/checkpoint/tensor_bytes.h"
#include "runtime/handlers/handler_state.h"
#include "runtime/metrics/record_figures.h"

namespace muster {

struct Meter::Tallies {
  void add(const std::string& metric, const at::Tensor& tally) {
    std::vector<at::Tensor>& own = pieces[metric];
    if (metrics.at(metric).keeps_rows) {
      if (!tally.defined() || tally.dim() == 0)
        throw InputError("the metric '" + metric + "' must give rows");
      own.push_back(tally.to(at::kCPU, at::kDouble, false, /*copy=*/true));
    } else if (!tally.defined() || (!own.empty() && own[0].sizes() != tally.sizes())) {
      throw InputError("the metric '" + metric + "' must give one shape for all batches, and now gave " +
                       checkpoint::describe(tally));
    } else if (own.empty()) {
      own.push_back(tally.to(at::kDouble, false, /*copy=*/true));
    } else {
      own[0] += tally.to(own[0].device());
    }
  }

  StateDict totals() const {
    StateDict joined;
    for (const auto& [metric, own] : pieces) joined[metric] = (own.size() == 1 ? own[0] : at::cat(own)).cpu();
    return joined;
  }

  // Collective. A rank that has had only stand-ins knows no shapes, so it learns them from the lowest other.
  StateDict totals_of_all_ranks() const {
    const Communicator& all = world.communicator();
    StateDict own = totals();
    const at::Tensor first = checkpoint::number<std::int64_t>(own.empty() ? all.size() : all.rank());
    all.all_reduce(first, ReduceOp::Min);
    if (first.item<int>() == all.size()) return {};
    StateDict result;
    for (const auto& [name, metric] : metrics) {
      result[name] = metric.keeps_rows ? all_rows(own[name]) : sum(name, own[name], first.item<int>());
    }
    return result;
  }

  at::Tensor sum(const std::string& metric, const at::Tensor& own, int first) const {
    const Communicator& all = world.communicator();
    std::string sample = all.rank() == first ? checkpoint::to_bytes({{"total", own}}) : "";
    all.broadcast(sample, first);
    at::Tensor total = at::zeros_like(checkpoint::from_bytes(sample).at("total"));
    if (own.defined() && own.sizes() != total.sizes()) {
      throw InputError("the metric '" + metric + "' must give one shape on all ranks");
    }
    if (own.defined()) total += own;
    all.all_reduce(total);
    return total;
  }

  at::Tensor all_rows(const at::Tensor& own) const {
    std::vector<at::Tensor> rows;
    for (const std::string& bytes :
         world.communicator().all_gather(own.defined() ? checkpoint::to_bytes({{"rows", own}}) : "")) {
      if (!bytes.empty()) rows.push_back(checkpoint::from_bytes(bytes).at("rows"));
    }
    return at::cat(rows);
  }

  World& world;
  Metrics metrics;
  std::string name;
  std::map<std::string, std::vector<at::Tensor>> pieces{};  // a sum, or rows; of all metrics or of none
};

Meter::Meter(World& world, Metrics metrics, std::string name)
    : tallies_(std::make_shared<Tallies>(Tallies{world, std::move(metrics), std::move(name)})) {
  for (const auto& [metric_name, metric] : tallies_->metrics) {
    if (!metric.tally || !metric.result)
      throw InputError("the metric '" + metric_name + "' needs tally and result");
  }
}

void Meter::add(const Prediction& prediction, double weight) const {
  if (weight == 0) return;
  const at::NoGradGuard no_grad;
  const Autocast full(tallies_->world.device(), Precision::Full);
  const at::Tensor& output = prediction.output;
  const bool narrow = output.defined() && output.is_floating_point() && output.element_size() < 4;
  const Prediction wide{narrow ? output.to(at::kFloat) : output, prediction.target};
  for (const auto& [name, metric] : tallies_->metrics) {
    const at::Tensor tally = metric.tally(wide, weight);
    tallies_->add(name, tally.defined() ? tally.detach() : tally);
  }
}

StateDict Meter::results() const {
  StateDict figures = tallies_->totals_of_all_ranks();
  for (auto& [name, figure] : figures) figure = tallies_->metrics.at(name).result(figure);
  return figures;
}

void Meter::reset() const { tallies_->pieces.clear(); }

void Meter::attach_to(Engine& engine) const {
  // Rank 0 takes over the sums of all, so that they come back on any number of ranks.
  const auto load = [tallies = tallies_](const StateDict& saved) {
    tallies->pieces.clear();
    const auto was_saved = [&](const auto& metric) { return saved.contains(metric.first); };
    if (tallies->world.rank() != 0 || !std::ranges::all_of(tallies->metrics, was_saved)) return;
    for (const auto& [name, metric] : tallies->metrics) tallies->add(name, saved.at(name));
  };
  handlers::track_beside(engine, "meter-" + handlers::label_of(tallies_->name),
                         {.save = [tallies = tallies_] { return tallies->totals_of_all_ranks(); },
                          .load = load,
                          .collective = true});
  engine.on(Event::EpochStarted, [self = *this] { self.reset(); });
  engine.on(Event::EpochCompleted, [&engine, self = *this] {
    record_figures(engine, self.tallies_->name, self.results());
    self.reset();
  });
}

}  // namespace muster
