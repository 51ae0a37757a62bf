#include "runtime/trainer/job.h"

#include <fnmatch.h>

#include <algorithm>
#include <deque>
#include <set>

#include <ATen/CPUGeneratorImpl.h>
#include <muster/safetensors.h>

#include "runtime/trainer/built_in.h"
#include "runtime/trainer/config/reading.h"
#include "runtime/trainer/config/run_files.h"

namespace muster::job {
namespace {

struct Splits {
  Dataset train;
  std::optional<Dataset> validation{};
  std::optional<Dataset> test{};
};

Splits read_splits(const DataRecipe& recipe, World& world) {
  Splits splits{recipe.source.train(world)};
  if (recipe.source.validation) splits.validation = recipe.source.validation(world, splits.train);
  if (recipe.source.test) splits.test = recipe.source.test(world, splits.train);
  if (recipe.hold_out) {
    const HoldOut parts = hold_out(splits.train, *recipe.hold_out);
    splits.train = parts.train;
    splits.validation = parts.validation;
  }
  return splits;
}

/// Adds what every job needs after its own transforms: floats, and the one label that losses and metrics
/// ignore.
LoaderOptions loading(const transforms::Transform& transform, std::optional<std::int64_t> ignored) {
  static constexpr std::int64_t kIgnored = ClassOptions().ignore_index;
  LoaderOptions options;
  options.transform = [=](Sample& sample, Random& random) {
    transform(sample, random);
    if (sample.data.scalar_type() == at::kByte) sample.data = sample.data.to(at::kFloat).div_(255);
    if (ignored) sample.target = sample.target.masked_fill(sample.target == *ignored, kIgnored);
  };
  if (ignored)
    options.weigh = [](const Batch& batch) { return (batch.target != kIgnored).sum().item<double>(); };
  return options;
}

Sample first_sample(const Dataset& dataset, const LoaderOptions& options) {
  Sample sample = dataset.get(0);
  Random random{0};
  options.transform(sample, random);
  return sample;
}

JobModel make_model(const ModelRecipe& recipe, const DataShape& shape, const World& world) {
  // All ranks draw the weights from rank 0's stream, and the others then go on with their own.
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const at::Tensor own_stream = generator.get_state();
  generator.set_current_seed(world.seed());
  JobModel model = recipe.make(shape);
  if (world.rank() > 0) generator.set_state(own_stream);
  if (!recipe.channels_last) return model;

  const auto laid_out = [](const at::Tensor& tensor) {
    return tensor.dim() == 4 ? tensor.to(at::MemoryFormat::ChannelsLast) : tensor;
  };
  for (const at::Tensor& weight : model.module->parameters()) weight.set_data(laid_out(weight.detach()));
  model.forward = [forward = model.forward, laid_out](const at::Tensor& input) {
    return forward(laid_out(input));
  };
  return model;
}

bool matches(const std::string& name, const std::string& pattern) {
  return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         ::fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
}

void check_patterns(const GroupRule& rule, const std::vector<std::string>& names) {
  for (const std::string& pattern : rule.patterns) {
    if (std::ranges::any_of(names, [&](const std::string& name) { return matches(name, pattern); })) continue;
    std::set<std::string> heads;
    for (const std::string& name : names) heads.insert(name.substr(0, name.find('.')));
    rule.config.fail("match", "has '" + pattern + "', which no parameter matches; " +
                                  config::suggestion(pattern, {heads.begin(), heads.end()}));
  }
}

/// Also freezes what the recipe says, which is why it comes before the model is wrapped.
std::vector<ParameterGroup> group_parameters(const OptimizerRecipe& recipe, const torch::nn::Module& module) {
  const auto parameters = module.named_parameters();
  for (const GroupRule& rule : recipe.rules) check_patterns(rule, parameters.keys());
  std::map<const void*, std::vector<std::string>> names;  // a tied parameter has several
  for (const auto& item : parameters) names[item.value().unsafeGetTensorImpl()].push_back(item.key());

  std::vector<ParameterGroup> groups;  // two for each rule
  for (const GroupRule& rule : recipe.rules) {
    groups.push_back({{}, rule.lr, rule.weight_decay, false});
    groups.push_back({{}, rule.lr, 0, true});
  }
  for (const auto& item : parameters) {
    const at::Tensor& parameter = item.value();
    const std::vector<std::string>& own = names.at(parameter.unsafeGetTensorImpl());
    if (item.key() != own.front()) continue;
    auto rule = std::ranges::find_if(recipe.rules, [&](const GroupRule& any) {
      return std::ranges::find_first_of(own, any.patterns, matches) != own.end();
    });
    if (rule == recipe.rules.end()) rule = recipe.rules.begin();
    if (rule->frozen) parameter.requires_grad_(false);
    const bool apart = parameter.dim() <= 1 && !recipe.decay_biases_and_norms;
    if (parameter.requires_grad())
      groups[2 * (rule - recipe.rules.begin()) + (apart ? 1 : 0)].parameters.push_back(parameter);
  }
  std::erase_if(groups, [](const ParameterGroup& group) { return group.parameters.empty(); });
  if (groups.empty()) recipe.rules.front().config.fail("", "has no parameter that is not frozen");
  return groups;
}

/// DistributedDataParallel for a model whose type is not known.
class WrappedModel final : public DistributedModule {
 public:
  WrappedModel(const JobModel& model, World& world, const DataParallelOptions& options)
      : DistributedModule(model.module, world, options), model_(model) {}

  torch::nn::Module& module() const override { return *model_.module; }

  at::Tensor operator()(const at::Tensor& input) const {
    const auto scope = forward_scope();
    return model_.forward(input);
  }

 private:
  const JobModel& model_;
};

/// So that a model that does not fit a split fails now, and not when that is first evaluated.
void rehearse(const Recipe& recipe, const JobModel& model, const Dataset& dataset,
              const LoaderOptions& loader, const std::string& split, c10::Device device) {
  const Sample sample = first_sample(dataset, loader);
  const at::NoGradGuard no_grad;
  std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>> modes;
  for (const auto& layer : model.module->modules()) modes.emplace_back(layer, layer->is_training());
  model.module->eval();
  const auto twice = [&](const at::Tensor& one) {
    return one.defined() ? at::stack({one, one}).to(device) : one;
  };
  const auto refuse = [&](std::string cause) {
    cause.erase(cause.find_last_not_of('\n') + 1);
    recipe.model.config.fail(
        "", c10::str("does not fit the first ", split, " sample, ", sample.data.sizes(), ": ",
                     cause.substr(cause.rfind('\n') + 1)));  // TorchScript's comes last
  };
  try {
    const at::Tensor output = model.forward(twice(sample.data));
    if (output.dim() > 1 && output.size(1) > 1 && output.size(1) < std::ssize(dataset.classes())) {
      throw InputError(
          c10::str("it scores ", output.size(1), " classes, and the data has ", dataset.classes().size()));
    }
    recipe.loss(output, twice(sample.target));
    for (const auto& [label, metric] : split == "train" ? recipe.train_metrics : recipe.eval_metrics) {
      metric.tally({output, twice(sample.target)}, 2);
    }
  } catch (const c10::Error& error) {
    refuse(error.msg());
  } catch (const std::runtime_error& error) {
    refuse(error.what());
  }
  for (const auto& [layer, training] : modes) layer->train(training);  // parents come before their children
}

/// The evaluators of a job, with their data.
class Evaluations {
 public:
  Evaluations(const Recipe& recipe, const Job& job, LoaderOptions loader)
      : recipe_(recipe), job_(job), loader_(std::move(loader)) {
    loader_.shuffle = false;
  }

  /// Has the trainer evaluate its weights, and their average if it keeps one.
  void add(const Dataset& dataset, EvaluatorOptions options) {
    World& world = job_.trainer.world();
    rehearse(recipe_, job_.model, dataset, loader_, options.name, world.device());
    options.precision = recipe_.trainer.precision;
    add_one(dataset, options);
    if (!job_.average) return;
    options.name += kAveraged;
    options.average = job_.average;
    add_one(dataset, options);
  }

 private:
  void add_one(const Dataset& dataset, const EvaluatorOptions& options) {
    World& world = job_.trainer.world();
    const auto predict = [this](const Batch& batch) {
      const at::Tensor output = job_.model.forward(batch.data);
      return output.to(at::promote_types(output.scalar_type(), at::kFloat));
    };
    Evaluator& evaluator =
        evaluators_.emplace_back(world, *job_.model.module, loaders_.emplace_back(dataset, world, loader_),
                                 predict, recipe_.eval_metrics, options);
    evaluator.on_rank0(Event::Completed, [this, &evaluator, name = options.name] {
      std::map<std::string, config::Figure> figures;
      for (const auto& [label, result] : evaluator.results()) {
        const at::Tensor flat = result.to(at::kDouble).contiguous();
        figures[label] = {result.sizes().vec(),
                          {flat.const_data_ptr<double>(), flat.const_data_ptr<double>() + flat.numel()}};
      }
      config::save_figures(job_.output / (name + ".json"), figures);
    });
    job_.trainer.attach(evaluator);
  }

  const Recipe& recipe_;
  const Job& job_;
  LoaderOptions loader_;
  std::deque<DataLoader> loaders_;
  std::deque<Evaluator> evaluators_;
};

void keep_config_and_weights(const Recipe& recipe, const Job& job) {
  // Not before the run has started: a rerun that its checkpoint refuses changes nothing.
  job.trainer.on_rank0(Event::Started, [&] {
    if (const auto earlier = config::save_config(job.output, recipe.effective_text)) {
      job.trainer.world().log().warn("the config has changed; the earlier one is now " + earlier->string());
    }
  });
  job.trainer.on_rank0(Event::Completed, [&](const State& state) {
    if (state.outcome == Outcome::Suspended) return;
    save_safetensors(job.output / "final.safetensors", state_dict(*job.model.module));
    if (job.average) save_safetensors(job.output / "average.safetensors", job.average->weights());
  });
}

}  // namespace

void run(const Recipe& recipe) {
  World world(recipe.world);
  const Splits splits = read_splits(recipe.data, world);
  const BatchPlan plan = plan_batch(world, recipe.data.batch);
  const std::optional<std::int64_t> ignored = recipe.data.source.ignore_label;
  LoaderOptions for_training = plan.loader(loading(recipe.data.train_transform, ignored));
  for_training.shuffle = recipe.data.shuffle;
  for_training.drop_last = recipe.data.drop_last;
  DataLoader loader(splits.train, world, for_training);

  const Sample sample = first_sample(splits.train, for_training);
  const DataShape shape{sample.data.sizes().vec(),
                        recipe.model.classes.value_or(std::ssize(splits.train.classes()))};
  const JobModel model = make_model(recipe.model, shape, world);
  const std::vector<ParameterGroup> groups = group_parameters(recipe.optimizer, *model.module);
  WrappedModel wrapped(model, world, recipe.model.parallel);
  rehearse(recipe, model, splits.train, for_training, "train", world.device());
  FusedOptions sharing;
  if (recipe.optimizer.sharded) sharing.shard_over = world.communicator();
  const std::unique_ptr<torch::optim::Optimizer> optimizer = recipe.optimizer.make(groups, sharing);

  const Meter meter(world, recipe.train_metrics);
  const auto loss = [&](const Batch& batch) {
    const at::Tensor output = wrapped(batch.data);
    if (!recipe.train_metrics.empty()) meter.add({output.detach(), batch.target}, batch.weight);
    return recipe.loss(output, batch.target);
  };
  auto trainer = make_trainer(world, wrapped, *optimizer, loss, recipe.trainer);
  if (!recipe.train_metrics.empty()) trainer.attach(meter);
  ScheduleOptions schedule = recipe.optimizer.schedule_options;
  schedule.scaling = plan.rate;
  trainer.attach(Scheduler(*optimizer, recipe.optimizer.schedule, schedule));

  Job job{trainer, model, recipe.output, recipe.hyperparameters};
  if (recipe.average) trainer.attach(job.average.emplace(*model.module, *recipe.average));
  Evaluations evaluations(recipe, job, plan.loader(loading(recipe.data.eval_transform, ignored)));
  if (splits.validation) evaluations.add(*splits.validation, recipe.validation);
  if (splits.test) evaluations.add(*splits.test, {.name = "test", .every_epochs = 0});
  for (const JobHandler& handler : recipe.handlers) handler.attach(job);
  const std::int64_t steps_in_pass = (loader.batches_per_epoch() - 1) / loader.batches_per_step() + 1;
  attach_start(recipe.start, job, steps_in_pass);
  keep_config_and_weights(recipe, job);
  trainer.run(loader, recipe.run);
}

}  // namespace muster::job
