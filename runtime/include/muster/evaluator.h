#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include <muster/engine.h>
#include <muster/meter.h>
#include <muster/precision.h>
#include <muster/weight_average.h>

namespace muster {

struct EvaluatorOptions {
  /// A trainer records its figures as "NAME/METRIC".
  std::string name = "val";
  /// When a trainer evaluates: by default after each epoch, unless `every_steps` is set. 0 is never.
  std::optional<std::int64_t> every_epochs{};
  std::int64_t every_steps = 0;
  /// Also after the last step of a run that is done or stopped. No step is evaluated twice.
  bool at_end = true;
  /// Takes only the first so many global batches.
  std::optional<std::int64_t> max_batches{};
  Precision precision = Precision::Full;
  /// If set, it is these weights that are evaluated. Give them to a BestModels of that score too.
  std::optional<WeightAverage> average{};
  bool progress_bar = true;
};

/// An engine that runs a model over data, in evaluation mode and without gradients, and gives metrics. Every
/// sample counts once, on any number of ranks. It leaves the model's modes and the random state as they were.
class Evaluator : public Engine {
 public:
  /// `predict` takes a batch and returns a Prediction, or only the output for the batch's `target`. A batch
  /// weighs its `weight`, or without one the rows of the output. `model` and `data` must outlive the
  /// evaluator. Throws InputError for a wrong option.
  template <typename Data, typename Predict>
  Evaluator(World& world, torch::nn::Module& model, Data& data, Predict predict, Metrics metrics,
            EvaluatorOptions options = {})
      : Evaluator(world, model, std::move(metrics), std::move(options)) {
    pass_ = [this, &data, predict = std::move(predict)](const RunOptions& limits) mutable {
      const auto step = [&](auto&& batch) {
        const Prediction prediction = predict_on(batch, predict);
        if constexpr (requires { batch.weight; }) {
          meter_.add(prediction, static_cast<double>(batch.weight));
        } else {
          meter_.add(prediction, static_cast<double>(prediction.output.size(0)));
        }
      };
      run(data, step, limits);
    };
  }

  /// Evaluates now, and returns results(). Collective.
  const StateDict& evaluate();
  /// The figures of the latest evaluation by name, from its Event::Completed on. They are the same on all
  /// ranks.
  const StateDict& results() const { return results_; }

  /// Has `trainer` evaluate, and record the figures that are single numbers at its own step. The evaluator
  /// must outlive the trainer's runs.
  void attach_to(Engine& trainer) &;

 private:
  Evaluator(World& world, torch::nn::Module& model, Metrics metrics, EvaluatorOptions options);

  Prediction predict_on(auto& batch, auto& predict) const {
    const Autocast autocast(world().device(), options_.precision);
    if constexpr (std::same_as<decltype(predict(batch)), Prediction>) {
      return predict(batch);
    } else {
      return {predict(batch), batch.target};
    }
  }

  void warn_of_unknown_metrics(const Engine& trainer) const;

  torch::nn::Module& model_;
  Metrics metrics_;
  EvaluatorOptions options_;
  Meter meter_;
  std::function<void(const RunOptions&)> pass_;
  StateDict results_;
};

}  // namespace muster
