// Trains a small CNN on Fashion-MNIST, alone or on any number of ranks:
//
//     muster -np 2 --max-restarts 3 fashion_mnist --output runs/a
#include <algorithm>
#include <csignal>

#include <muster/muster.h>

#include "flags.h"
#include "net.h"

namespace {

using muster::Event;

void random_flip(muster::Sample& sample, muster::Random& random) {
  if (random.uniform() < 0.5) sample.data = sample.data.flip(-1);
}

// Each rank scores its own shards, and the counts are added up.
double accuracy(muster::DistributedDataParallel<Net>& model, muster::DataLoader& data, muster::World& world) {
  const torch::NoGradGuard no_grad;
  model.eval();
  torch::Tensor counts = torch::zeros(2, torch::device(world.device()).dtype(torch::kDouble));
  for (const muster::Batch& batch : data) {
    if (batch.weight == 0) continue;  // the stand-in for an empty shard
    counts[0] += model(batch.data).argmax(1).eq(batch.target).sum();
    counts[1] += batch.weight;
  }
  world.communicator().all_reduce(counts);
  return (counts[0] / counts[1]).item<double>();
}

}  // namespace

int main(int argc, char** argv) try {
  const Flags flags = parse_flags(argc, argv);
  const muster::Dataset train_set = muster::read_mnist(flags.data, muster::Split::Train);
  const muster::Dataset test_set = muster::read_mnist(flags.data, muster::Split::Test);

  muster::World world({.seed = flags.seed,
                       .backend = flags.backend,
                       .log_file = flags.output / "train.log",
                       .device = flags.device,
                       .deterministic = true});
  muster::DataLoader train(train_set, world, {.global_batch = flags.global_batch, .transform = random_flip});
  muster::DataLoader test(test_set, world, {.global_batch = 128, .shuffle = false});
  muster::DistributedDataParallel model(Net(), world, {.sync_batch_norm = true});
  torch::optim::SGD optimizer(
      model.parameters(), torch::optim::SGDOptions(flags.lr).momentum(0.9).nesterov(true).weight_decay(5e-4));

  auto trainer = muster::make_trainer(world, model, optimizer, [&](const muster::Batch& batch) {
    return torch::cross_entropy_loss(model(batch.data), batch.target);
  });
  trainer.attach(muster::Checkpoint(flags.output, {.every = flags.checkpoint_every}));
  trainer.attach(muster::MetricsLog(flags.output));
  trainer.attach(muster::ProgressBar());

  // The learning rate rises over the first quarter of the epochs, and then falls to zero.
  const double steps = static_cast<double>(flags.epochs) * static_cast<double>(train.batches_per_epoch());
  trainer.on(Event::IterationStarted, [&](const muster::State& state) {
    const double done = (static_cast<double>(state.step) - 0.5) / steps;
    optimizer.param_groups()[0].options().set_lr(flags.lr * std::min(done / 0.25, (1 - done) / 0.75));
  });
  trainer.on(Event::IterationCompleted, [&](const muster::State& state) {
    if (state.epoch_step == state.epoch_length || state.step == state.last_step) {
      trainer.record("test/accuracy", accuracy(model, test, world));
    }
  });
  trainer.on_rank0(Event::Completed, [&] {
    muster::save_safetensors(flags.output / "final.safetensors", muster::state_dict(model.module()));
  });

  // --crash-at. The folder is a mark, so that running the same command again gets past the step.
  trainer.on(Event::IterationStarted, [&](const muster::State& state) {
    if (state.step == flags.crash_at && world.rank() == world.size() - 1 && world.restart_count() == 0 &&
        std::filesystem::create_directories(flags.output / (".crashed-at-" + std::to_string(state.step)))) {
      std::raise(SIGKILL);
    }
  });

  trainer.run(train, {.epochs = flags.epochs, .max_steps = flags.max_steps});
} catch (...) {
  return muster::report_failure();
}
