// engine_figures INPUT OUTPUT: what Muster's metrics, schedules and weight average make of the tensors in
// INPUT, for test_oracles.py to compare with scikit-learn's and PyTorch's.
#include <muster/muster.h>
#include <torch/torch.h>

namespace muster {
namespace {

StateDict class_figures(World& world, const StateDict& input) {
  Metrics wanted = {{"accuracy", metrics::accuracy()},
                    {"top3", metrics::top_k(3)},
                    {"confusion", metrics::confusion_matrix()}};
  for (const auto& [name, average] : std::map<std::string, Average>{{"macro", Average::Macro},
                                                                    {"weighted", Average::Weighted},
                                                                    {"micro", Average::Micro},
                                                                    {"None", Average::None}}) {
    wanted["precision." + name] = metrics::precision({.average = average});
    wanted["recall." + name] = metrics::recall({.average = average});
    wanted["f1." + name] = metrics::f1({.average = average});
  }
  torch::nn::Module model;
  DataLoader loader(Dataset(input.at("scores"), input.at("targets")), world, {.global_batch = 16});
  return Evaluator(world, model, loader, [](const Batch& batch) { return batch.data; }, wanted).evaluate();
}

// An epoch is one step, after which the next of `losses` is measured.
at::Tensor rates_under(World& world, const at::Tensor& losses, const Schedule& schedule,
                       const ScheduleOptions& options) {
  torch::optim::SGD optimizer({at::ones(1)}, 0.5);
  Engine engine(world);
  engine.attach(Scheduler(optimizer, schedule, options));
  std::vector<double> rates;
  const auto step = [&](int) {
    engine.record("loss", losses[std::ssize(rates)].item<double>());
    rates.push_back(optimizer.param_groups()[0].options().get_lr());
  };
  engine.run(std::vector{1}, step, {.epochs = losses.size(0)});
  return at::tensor(rates);
}

at::Tensor average_of(const at::Tensor& history) {
  torch::nn::Module model;
  const at::Tensor weight = model.register_buffer("weight", history[0].clone());
  const WeightAverage average(model, {.decay = 0.9});
  for (const at::Tensor& next : history.unbind()) {
    weight.copy_(next);
    average.update();
  }
  return average.weights().at("weight");
}

void write_figures(const char* input_file, const char* output_file) {
  World world({.device = "cpu"});
  const StateDict input = load_safetensors(input_file);
  const at::Tensor& losses = input.at("losses");
  const Plateau plateau{.score = minimize("loss"),
                        .factor = 0.7,
                        .patience = 2,
                        .threshold = 0.01,
                        .cooldown = 1,
                        .min_factor = 0.1};
  StateDict figures = class_figures(world, input);
  figures["cosine"] = rates_under(world, losses, schedules::cosine(0.1), {.warm_up = 5, .warm_up_from = 0.2});
  figures["multi_step"] = rates_under(world, losses, schedules::multi_step({10, 30}, 0.3), {});
  figures["plateau"] = rates_under(world, losses, schedules::constant(), {.plateau = plateau});
  figures["average"] = average_of(input.at("scores"));
  if (world.rank() == 0) save_safetensors(output_file, figures);
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) try {
  if (argc != 3) return muster::kExitBadInput;
  muster::write_figures(argv[1], argv[2]);
} catch (...) {
  return muster::report_failure();
}
