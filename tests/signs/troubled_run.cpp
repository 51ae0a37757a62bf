// troubled_run BACKEND TROUBLE [FOLDER]: trains a tiny model. The last rank gets into the trouble that is
// named, at step 3. With FOLDER, it does so only in a run that has been resumed from there, at step 8.
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>

#include <muster/muster.h>
#include <torch/torch.h>

namespace {

using namespace std::chrono_literals;

constexpr auto kBeyondTheHangTimeout = 3500ms;
constexpr std::int64_t kMostSteps = 160;

volatile bool at_fault = true;  // keeps the functions below from being optimised away
int* volatile nowhere = nullptr;

[[gnu::noinline]] void stuck_in_handler() {
  while (at_fault) ::pause();
}

[[gnu::noinline]] void stuck_in_dataset() {
  while (at_fault) ::pause();
}

[[gnu::noinline]] void frozen_here() {
  while (at_fault) std::raise(SIGSTOP);
}

[[gnu::noinline]] void crash_here() { *nowhere = 1; }

[[gnu::noinline]] void throw_here() { throw std::out_of_range("no such row"); }

void get_into(const std::string& trouble) {
  if (trouble == "handler") stuck_in_handler();
  if (trouble == "frozen") frozen_here();
  if (trouble == "crash") crash_here();
  if (trouble == "foreign_error") throw_here();
  if (trouble == "long_task") {
    const muster::LongTask task;
    std::this_thread::sleep_for(kBeyondTheHangTimeout);
  }
}

void throw_on_all_ranks(const std::string& trouble) {
  if (trouble == "preempted") throw muster::Preempted("saved at step 3");
  if (trouble == "bad_input") throw muster::InputError("no such file");
  if (trouble == "error") throw muster::Error("no such part");
}

}  // namespace

int main(int argc, char** argv) {
  const std::string trouble = argv[2];
  muster::World world({.backend = argv[1], .device = "cpu"});
  const bool troubled = world.rank() == world.size() - 1;
  const auto dawdle_if = [&](bool due) {
    if (due && troubled && trouble == "unhurried") std::this_thread::sleep_for(kBeyondTheHangTimeout);
  };
  const auto lag_if = [&](const char* name) {
    if (troubled && trouble == name) std::this_thread::sleep_for(50ms);
  };

  const muster::Dataset samples(kMostSteps * world.size(), [&](std::int64_t index) {
    if (troubled && trouble == "dataset" && index / world.size() == 2) stuck_in_dataset();
    lag_if("slow_dataset");
    return muster::Sample{torch::ones({2}), torch::zeros({}, torch::kLong)};
  });
  const muster::LoaderOptions batches{.global_batch = world.size(), .shuffle = false};
  muster::DataLoader train(samples, world, batches);
  muster::DataLoader held_out({torch::ones({1, 2}), torch::zeros({1}, torch::kLong)}, world, batches);
  muster::DistributedDataParallel model(torch::nn::Linear(2, 2), world);
  torch::optim::SGD optimizer(model.parameters(), 0.1);
  auto trainer = muster::make_trainer(world, model, optimizer, [&](const muster::Batch& batch) {
    lag_if("slow_loss");
    return model(batch.data).sum();
  });
  const auto predict = [&](const muster::Batch& batch) {
    dawdle_if(trainer.state().step == 2);
    return model(batch.data);
  };
  muster::Evaluator evaluator(world, model.module(), held_out, predict,
                              {{"accuracy", muster::metrics::accuracy()}},
                              {.every_steps = 2, .max_batches = 1, .progress_bar = false});
  trainer.attach(evaluator);
  if (argc > 3) trainer.attach(muster::Checkpoint(argv[3], {.every = 100}));
  trainer.on(muster::Event::IterationStarted, [&](const muster::State& state) {
    dawdle_if(state.step == 1);
    lag_if("slow_handler");
    if (state.step != (argc > 3 ? 8 : 3)) return;
    std::cout << "unflushed";
    throw_on_all_ranks(trouble);
    if (troubled) get_into(trouble);
  });
  const std::int64_t steps = trouble == "none" ? 6 : 8;
  trainer.run(train, {.max_steps = trouble.starts_with("slow") ? kMostSteps : steps});
}
