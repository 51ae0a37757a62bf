// muster-train with the parts that let a test look inside.
#include <csignal>

#include <muster/muster.h>
#include <muster/registry.h>
#include <torch/torch.h>

namespace {

using muster::Config;
using std::filesystem::path;

struct Tied : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& tokens) {
    return torch::linear(embedding(tokens), shared).transpose(1, 2);
  }

  torch::nn::Embedding embedding = register_module("embedding", torch::nn::Embedding(256, 8));
  std::shared_ptr<Module> head = register_module("head", std::make_shared<Module>());
  torch::Tensor shared = head->register_parameter("weight", embedding->weight);
};

// The tensors "data" and "target" of a safetensors file, for training and for validation.
muster::JobData tensors(const Config& config) {
  const auto read = [file = config.require<path>("file")](muster::World&, const auto&...) {
    const muster::StateDict saved = muster::load_safetensors(file);
    return muster::Dataset(saved.at("data"), saved.at("target"));
  };
  return {read, read};
}

// Saves what the model, and its average, make of a file's "data": at the start, and after each epoch.
muster::JobHandler logits(const Config& config) {
  return {[file = config.require<path>("file")](const muster::Job& job) {
    const auto save = [&job, data = muster::load_safetensors(file).at("data")](const muster::State& state) {
      const torch::NoGradGuard no_grad;
      job.model.module->eval();  // the trainer sets the modes back
      muster::StateDict results = {{"model", job.model.forward(data)}};
      if (job.average) job.average->while_applied([&] { results["average"] = job.model.forward(data); });
      muster::save_safetensors(job.output / c10::str("logits-", state.step, ".safetensors"), results);
    };
    job.trainer.on_rank0(muster::Event::Started, save);
    job.trainer.on_rank0(muster::Event::EpochCompleted, save);
  }};
}

// The last rank dies at a step, on the first attempt.
muster::JobHandler crash(const Config& config) {
  return {[step = config.require<int>("step")](const muster::Job& job) {
    const muster::World& world = job.trainer.world();
    if (world.rank() + 1 < world.size() || world.restart_count() > 0) return;
    job.trainer.on(muster::Event::IterationStarted, {.once = step}, [] { std::raise(SIGKILL); });
  }};
}

}  // namespace

int main(int argc, char** argv) {
  muster::Registry registry = muster::built_in_registry();
  registry.data["tensors"] = tensors;
  registry.models["tied"] = [](const Config&) {
    return [](const muster::DataShape&) { return muster::JobModel(std::make_shared<Tied>()); };
  };
  registry.handlers["logits"] = logits;
  registry.handlers["crash"] = crash;
  return muster::train_main(argc, argv, registry);
}
