#include "runtime/trainer/model_setup.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

#include <ATen/CPUGeneratorImpl.h>

#include "runtime/trainer/config/reading.h"

namespace muster::job {
namespace {

/// Those of one tensor: a tied one has several.
using Names = std::vector<std::string>;

constexpr std::string_view kStatistic = "running_mean";

bool matches(const std::string& name, const std::string& pattern) {
  return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         ::fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
}

/// The number of the first rule that matches, or 0.
std::size_t rule_for(const Names& names, const std::vector<GroupRule>& rules) {
  const auto found = std::ranges::find_if(rules, [&](const GroupRule& rule) {
    return std::ranges::find_first_of(names, rule.patterns, matches) != names.end();
  });
  return found == rules.end() ? 0 : found - rules.begin();
}

/// Of the parameters, and of the norms' running means, which stand for all their statistics.
std::map<const void*, Names> names_in(const torch::nn::Module& module) {
  std::map<const void*, Names> names;
  for (const auto& item : module.named_parameters())
    names[item.value().unsafeGetTensorImpl()].push_back(item.key());
  for (const auto& item : module.named_buffers()) {
    if (item.key().ends_with(kStatistic)) names[item.value().unsafeGetTensorImpl()].push_back(item.key());
  }
  return names;
}

void check_pattern(const std::string& pattern, std::size_t rule, const std::vector<GroupRule>& rules,
                   const std::map<const void*, Names>& tensors) {
  std::set<std::string> heads;
  bool taken = false;
  for (const auto& [tensor, names] : tensors) {
    for (const std::string& name : names) {
      heads.insert(name.substr(0, name.find('.')));
      if (!matches(name, pattern)) continue;
      if (rule_for(names, rules) == rule) return;
      taken = true;
    }
  }
  const std::string problem =
      taken ? "but earlier groups take all that it matches; put this group before them"
            : "which no parameter matches; " + config::suggestion(pattern, {heads.begin(), heads.end()});
  rules[rule].config.fail("match", "has '" + pattern + "', " + problem);
}

// The trainer and the evaluators leave a layer in the mode that it had before the run.
void freeze_statistics(const std::vector<GroupRule>& rules, const torch::nn::Module& module) {
  for (const auto& layer : module.named_modules("", /*include_self=*/false)) {
    if (!layer.value()->named_buffers(/*recurse=*/false).contains(std::string(kStatistic))) continue;
    if (rules[rule_for({c10::str(layer.key(), ".", kStatistic)}, rules)].frozen) layer.value()->eval();
  }
}

void check_classes(const Registry::Loss& loss, const at::Tensor& output, const at::Tensor& target,
                   std::int64_t classes) {
  const std::int64_t scores = output.dim() > 1 ? output.size(1) : 1;
  if (scores >= classes) return;
  if (scores > 1) throw InputError(c10::str("it scores ", scores, " classes, and the data has ", classes));
  // One number may be a logit or a regression, which only the loss knows. A GPU would abort, and not throw.
  if (target.defined()) loss(output.to(at::kCPU, at::kFloat), at::full_like(target.cpu(), classes - 1));
}

}  // namespace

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

std::vector<ParameterGroup> group_parameters(const OptimizerRecipe& recipe, const torch::nn::Module& module) {
  const std::vector<GroupRule>& rules = recipe.rules;
  const std::map<const void*, Names> names = names_in(module);
  std::vector<ParameterGroup> groups;  // two for each rule
  for (std::size_t rule = 0; rule < rules.size(); ++rule) {
    for (const std::string& pattern : rules[rule].patterns) check_pattern(pattern, rule, rules, names);
    groups.push_back({{}, rules[rule].lr, rules[rule].weight_decay, false});
    groups.push_back({{}, rules[rule].lr, 0, true});
  }
  for (const auto& item : module.named_parameters()) {
    const at::Tensor& parameter = item.value();
    const Names& own = names.at(parameter.unsafeGetTensorImpl());
    if (item.key() != own.front()) continue;
    const std::size_t rule = rule_for(own, rules);
    if (rules[rule].frozen) parameter.requires_grad_(false);
    const bool apart = parameter.dim() <= 1 && !recipe.decay_biases_and_norms;
    if (parameter.requires_grad()) groups[2 * rule + (apart ? 1 : 0)].parameters.push_back(parameter);
  }
  std::erase_if(groups, [](const ParameterGroup& group) { return group.parameters.empty(); });
  if (groups.empty()) rules.front().config.fail("", "has no parameter that is not frozen");
  freeze_statistics(rules, module);
  return groups;
}

void rehearse(const Recipe& recipe, const JobModel& model, const Specimen& specimen, c10::Device device) {
  const Sample& sample = specimen.sample;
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
        "", c10::str("does not fit the first ", specimen.split, " sample, ", sample.data.sizes(), ": ",
                     cause.substr(cause.rfind('\n') + 1)));  // TorchScript's comes last
  };
  try {
    const at::Tensor output = model.forward(twice(sample.data));
    check_classes(recipe.loss, output, twice(sample.target), specimen.classes);
    recipe.loss(output, twice(sample.target));
    for (const auto& [label, metric] :
         specimen.split == "train" ? recipe.train_metrics : recipe.eval_metrics) {
      metric.tally({output, twice(sample.target)}, 2);
    }
  } catch (const c10::Error& error) {
    refuse(error.msg());
  } catch (const std::runtime_error& error) {
    refuse(error.what());
  }
  for (const auto& [layer, training] : modes) layer->train(training);  // parents come before their children
}

}  // namespace muster::job
