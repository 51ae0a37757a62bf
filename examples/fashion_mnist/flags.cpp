#include "flags.h"

#include "../flag_values.h"

Flags parse_flags(int argc, char** argv) {
  using namespace flag_values;
  cxxopts::Options options("fashion_mnist", "Trains a small CNN on Fashion-MNIST. Run it again to resume.");
  options.add_options(
      "",
      {
          {"data", "the four IDX files", text("/usr/share/datasets/fashion-mnist"), "DIR"},
          {"output", "checkpoints, logs and final weights", text("runs/fashion_mnist"), "DIR"},
          {"epochs", "passes over the training set", text("2"), "N"},
          {"max-steps", "stop early, after this step", text(), "N"},
          {"global-batch", "samples in a step, over all ranks", text("128"), "N"},
          {"lr", "the peak learning rate", text("0.1"), "X"},
          {"seed", "of weights, data order, flips and dropout", text("1"), "N"},
          {"backend", "auto, nccl, gloo, mpi or shm", text("auto"), "NAME"},
          {"device", "auto, cpu, cuda or cuda:N", text("auto"), "NAME"},
          {"reproducible", "cut batches into K shards, for the same bits on 1 to K ranks", text("0"), "K"},
          {"crash-at", "the last rank kills itself at this step, on the first attempt only", text(), "STEP"},
      });
  add_checkpoint_flags(options);
  const cxxopts::ParseResult given = parse(options, argc, argv);
  return {.data = path(given, "data", "folder"),
          .output = path(given, "output", "folder"),
          .epochs = *number(given, "epochs", 1),
          .max_steps = number(given, "max-steps", 1),
          .global_batch = *number(given, "global-batch", 1),
          .lr = *number<double>(given, "lr", 0),
          .seed = *number<std::uint64_t>(given, "seed", 0),
          .checkpoints = checkpoint_options(given),
          .backend = given["backend"].as<std::string>(),
          .device = given["device"].as<std::string>(),
          .reproducible = *number<int>(given, "reproducible", 0),
          .crash_at = number(given, "crash-at", 1)};
}
