// The part of a config that says what is measured, and which handlers watch it.
#include <algorithm>

#include "runtime/trainer/built_in.h"
#include "runtime/trainer/recipe.h"

namespace muster::job {
namespace {

using std::int64_t;

/// Adds the metrics of `tables`, and returns the labels of all that are numbers, with "loss".
std::vector<std::string> read_metrics(const std::vector<Config>& tables, const Registry& registry,
                                      Metrics& metrics) {
  std::vector<std::string> numbers = {"loss"};
  for (const Config& table : tables) {
    if (table.find<std::string>("name") == "loss") continue;  // it is always there
    const JobMetric made = part_of(table, registry.metrics);
    const auto label = table.get<std::string>("label", table.require<std::string>("name"));
    if (label.empty() || label == "loss" || label == "lr" || !metrics.emplace(label, made.metric).second) {
      table.fail("label", "must tell it from the other metrics");
    }
    if (made.is_number) numbers.push_back(label);
  }
  return numbers;
}

/// Reads what is measured and when, and returns the names under which a handler can watch it.
std::vector<std::string> read_measuring(const Config& root, const Registry& registry, Recipe& recipe) {
  if (const auto average = root.table("handlers").find_table("weight_average")) {
    recipe.average = {
        .decay = average->get<double>("decay", WeightAverageOptions().decay, {.min = 0, .below = 1}),
        .every = average->get<int64_t>("every", 1, {.min = 1}),
        .warm_up = average->get<bool>("warm_up", false)};
  }
  const Config validation = root.table("validation");
  recipe.validation = {
      .every_epochs = validation.find<int64_t>("every_epochs", {.min = 0}),
      .every_steps = validation.get<int64_t>("every_steps", 0, {.min = 0}),
      .max_batches = validation.find<int64_t>("max_batches", {.min = 1}),
      .progress_bar = root.table("handlers").find_table("progress_bar", /*on_by_default=*/true).has_value()};
  if (!recipe.data.has_validation() && (recipe.validation.every_epochs || recipe.validation.every_steps > 0 ||
                                        recipe.validation.max_batches)) {
    validation.fail("", "has no data; set data.hold_out, or name a validation set");
  }

  std::vector<std::string> recorded = {"train/lr"};
  if (recipe.trainer.precision == Precision::Float16) recorded.emplace_back("train/loss_scale");
  const Config lists = root.table("metrics");
  for (const std::string& label : read_metrics(lists.tables("train"), registry, recipe.train_metrics)) {
    recorded.push_back("train/" + label);
  }
  std::vector<std::string> usual;
  if (loss_name(root) == "cross_entropy") usual = {"accuracy"};
  for (const std::string& label : read_metrics(lists.tables("eval", usual), registry, recipe.eval_metrics)) {
    if (!recipe.data.has_validation()) break;
    recorded.push_back("val/" + label);
    if (recipe.average) recorded.push_back(c10::str("val", kAveraged, "/", label));
  }
  recipe.eval_metrics["loss"] = metrics::mean(recipe.loss);
  return recorded;
}

void check_metric(const Config& table, const std::string& key, const std::vector<std::string>& recorded,
                  const Recipe& recipe) {
  const auto name = table.find<std::string>(key);
  if (!name || std::ranges::count(recorded, *name) > 0) return;
  std::string advice = config::suggestion(*name, recorded);
  if (name->starts_with("val") && !recipe.data.has_validation()) {
    advice = "there is no validation set, so set data.hold_out";
  } else if (name->starts_with("test/")) {
    advice = "the test set is scored only at the end, so watch a validation set";
  }
  table.fail(key, "is '" + *name + "', which nothing records; " + advice);
}

void read_handlers(const Config& root, const Registry& registry, std::vector<std::string> recorded,
                   Recipe& recipe) {
  std::vector<std::pair<Config, std::string>> watched;
  if (recipe.optimizer.schedule_options.plateau) watched.emplace_back(root.table("schedule"), "metric");
  for (const auto& [name, read] : registry.handlers) {
    const auto table =
        root.table("handlers").find_table(name, std::ranges::count(registry.default_handlers, name) > 0);
    if (!table) continue;
    const JobHandler& handler = recipe.handlers.emplace_back(located(*table, read));
    recorded.insert(recorded.end(), handler.records.begin(), handler.records.end());
    for (const std::string& key : handler.metric_keys) watched.emplace_back(*table, key);
  }
  for (const auto& [table, key] : watched) check_metric(table, key, recorded, recipe);
}

}  // namespace

void read_metrics_and_handlers(const Config& root, const Registry& registry, Recipe& recipe) {
  read_handlers(root, registry, read_measuring(root, registry, recipe), recipe);
}

}  // namespace muster::job
