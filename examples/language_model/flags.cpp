#include "flags.h"

#include "../flag_values.h"

namespace {

muster::Precision precision_named(const std::string& name) {
  if (name == "bf16") return muster::Precision::BFloat16;
  if (name == "fp16") return muster::Precision::Float16;
  if (name == "fp32") return muster::Precision::Full;
  throw muster::InputError("--precision takes bf16, fp16 or fp32, not '" + name + "'");
}

}  // namespace

Flags parse_flags(int argc, char** argv) {
  using namespace flag_values;
  cxxopts::Options options("language_model",
                           "Trains a small transformer on the bytes of a text. Run it again to resume.");
  options.add_options(
      "",
      {
          {"text", "what to learn from", text(), "FILE"},
          {"output", "checkpoints, logs and final weights", text("runs/language_model"), "DIR"},
          {"steps", "updates of the weights", text("300"), "N"},
          {"global-batch", "passages in a batch, over all ranks", text("8"), "N"},
          {"accumulation", "batches in a step", text("2"), "N"},
          {"lr", "the peak learning rate", text("0.002"), "X"},
          {"precision", "bf16, fp16 or fp32", text("bf16"), "NAME"},
          {"context", "bytes in a passage", text("64"), "N"},
          {"layers", "transformer blocks", text("2"), "N"},
          {"heads", "attention heads; each adds 16 to the width", text("4"), "N"},
          {"seed", "of weights, data order and dropout", text("1"), "N"},
          {"backend", "what carries tensors between the ranks", text("auto"), "NAME"},
          {"device", "auto, cpu or cuda", text("auto"), "NAME"},
          {"reproducible", "cut batches into K shards, for the same bits on 1 to K ranks", text("0"), "K"},
      });
  add_checkpoint_flags(options);
  const cxxopts::ParseResult given = parse(options, argc, argv);
  return {.text = path(given, "text", "file"),
          .output = path(given, "output", "folder"),
          .steps = *number(given, "steps", 1),
          .global_batch = *number(given, "global-batch", 1),
          .accumulation = *number(given, "accumulation", 1),
          .lr = *number<double>(given, "lr", 0),
          .precision = precision_named(given["precision"].as<std::string>()),
          .context = *number<int>(given, "context", 1),
          .layers = *number<int>(given, "layers", 1),
          .heads = *number<int>(given, "heads", 1),
          .seed = *number<std::uint64_t>(given, "seed", 0),
          .checkpoints = checkpoint_options(given),
          .backend = given["backend"].as<std::string>(),
          .device = given["device"].as<std::string>(),
          .reproducible = *number<int>(given, "reproducible", 0)};
}
