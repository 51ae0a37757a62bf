#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <muster/checkpoint_options.h>
#include <muster/config.h>
#include <muster/dataset.h>
#include <muster/hyperparameters.h>
#include <muster/metrics.h>
#include <muster/optimizers.h>
#include <muster/schedule.h>
#include <muster/train_main.h>
#include <muster/trainer.h>
#include <muster/transforms.h>
#include <muster/weight_average.h>

namespace muster {

/// How a job gets its datasets. Every rank calls these, so they may be collective.
struct JobData {
  std::function<Dataset(World& world)> train;
  /// Either may be empty. They get the training set for the sake of its classes().
  std::function<Dataset(World& world, const Dataset& train)> validation{};
  std::function<Dataset(World& world, const Dataset& train)> test{};
  /// The default of the key `ignore_label`.
  std::optional<std::int64_t> ignore_label{};
};

/// What a model has to fit.
struct DataShape {
  std::vector<std::int64_t> sample;  ///< of the first training sample, after its transforms
  std::int64_t classes = 0;          ///< the key `model.classes`, or else the data's; 0 if neither tells
  /// Where the batches will be. The job moves parameters and buffers there, but no other tensor.
  c10::Device device = at::kCPU;
};

/// Any module whose forward() takes a batch and returns a tensor: scores of shape [N, classes, ...], as a
/// rule.
struct JobModel {
  /// `last_layer` names the submodule that the key `start.new_head` leaves out.
  template <std::derived_from<torch::nn::Module> Module>
  explicit JobModel(const std::shared_ptr<Module>& made, std::string last_layer = {})
      : module(made),
        forward([made](const at::Tensor& input) -> at::Tensor { return made->forward(input); }),
        head(std::move(last_layer)) {}

  std::shared_ptr<torch::nn::Module> module;
  std::function<at::Tensor(const at::Tensor& input)> forward;
  std::string head;
};

struct ParameterGroup {
  std::vector<at::Tensor> parameters;
  double lr = 0;
  double weight_decay = 0;
  bool biases_and_norms = false;  ///< whether these are such, and are set apart from the weights
};

struct JobMetric {
  Metric metric;
  /// Only a single number is recorded, and can be watched by a handler.
  bool is_number = true;
};

/// A job that is about to run. It lives until the run is over.
struct Job {
  Trainer& trainer;
  const JobModel& model;
  std::filesystem::path output;
  Hyperparameters hyperparameters;  ///< the config, without its handlers
  std::optional<WeightAverage> average{};
  CheckpointOptions checkpoints{};  ///< with `fresh`, `resume_from` and `run_files` set
};

struct JobHandler {
  std::function<void(const Job& job)> attach;
  /// The names under which it records, so that other handlers may watch them.
  std::vector<std::string> records{};
  /// The keys of its table that name a metric. One that nothing will record is an error.
  std::vector<std::string> metric_keys{};
};

/// What the names in a config mean. An entry reads its keys from its table, and should do no more: the whole
/// config is checked before anything is loaded or written. What takes time is left to the function that it
/// returns, which must not read keys.
struct Registry {
  template <typename Part>
  using Entries = std::map<std::string, std::function<Part(const Config& config)>>;

  /// Called with LibTorch's generator in the same state on every rank.
  using MakeModel = std::function<JobModel(const DataShape& shape)>;
  /// Gives the mean over a batch. Under `data.ignore_label` it is that over the targets that are not -100.
  /// The ranks' means are weighted by their samples, or by those targets; so a mean that divides by anything
  /// else, such as a sum of class weights, depends on the number of ranks.
  using Loss = std::function<at::Tensor(const at::Tensor& output, const at::Tensor& target)>;
  using MakeOptimizer = std::function<std::unique_ptr<torch::optim::Optimizer>(
      const std::vector<ParameterGroup>& groups, const FusedOptions& options)>;

  Entries<JobData> data;
  Entries<transforms::Transform> transforms;
  Entries<MakeModel> models;
  Entries<Loss> losses;
  Entries<MakeOptimizer> optimizers;
  Entries<std::variant<Schedule, Plateau>> schedules;
  Entries<JobMetric> metrics;
  Entries<JobHandler> handlers;
  /// The handlers that a config need not ask for.
  std::vector<std::string> default_handlers;
};

/// All that `muster-train` knows. Add to it, or change it, and hand it to train_main().
Registry built_in_registry();

}  // namespace muster
