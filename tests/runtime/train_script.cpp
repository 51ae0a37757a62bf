// The ranks of test_torchscript.py: train_script FOLDER
#include <muster/muster.h>
#include <torch/script.h>
#include <torch/torch.h>

int main(int, char** argv) try {
  const std::filesystem::path folder = argv[1];
  muster::World world({.device = "cpu"});
  const muster::StateDict samples = muster::load_safetensors(folder / "samples.safetensors");
  muster::DataLoader loader({samples.at("data"), samples.at("target")}, world,
                            {.global_batch = 7, .shuffle = false});
  torch::jit::Module script = torch::jit::load(folder / "model.pt");
  for (int i = 0; i < 3; ++i) script.forward({samples.at("data")});  // TorchScript has optimised it by now
  muster::DistributedDataParallel model(script, world, {.sync_batch_norm = true});
  torch::optim::SGD optimizer(model.parameters(), 0.1);
  auto trainer = muster::make_trainer(world, model, optimizer, [&](const muster::Batch& batch) {
    return torch::cross_entropy_loss(model(batch.data), batch.target);
  });
  trainer.run(loader, {.epochs = 1});

  model.eval();
  if (world.rank() == 0) {
    muster::StateDict result = muster::state_dict(model.module());
    result["logits"] = model(samples.at("data"));
    muster::save_safetensors(folder / "result.safetensors", result);
  }
} catch (...) {
  return muster::report_failure();
}
