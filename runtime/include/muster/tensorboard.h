#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include <muster/engine.h>
#include <muster/hyperparameters.h>

namespace muster {

struct TensorBoardOptions {
  Hyperparameters hyperparameters{};
  /// If set, each of its parameters gets the histograms "weights/NAME" and "gradients/NAME". It must outlive
  /// the runs.
  const torch::nn::Module* histograms_of = nullptr;
  /// Steps between those histograms.
  std::int64_t histograms_every = 100;
};

/// Has rank 0 write what an engine records to event files in `run_folder`. A run first drops the steps that
/// it is going to run again. Copies are handles to one logger, which serves one engine.
class TensorBoard {
 public:
  explicit TensorBoard(std::filesystem::path run_folder, TensorBoardOptions options = {});
  void attach_to(Engine& engine) const;

  // These log a tensor at the engine's current step, on the engine's thread, once attached. Any rank may call
  // them, but they do nothing except on rank 0. A name's last tensor in a step counts.

  /// `image` is [H, W] or [C, H, W] with 1, 3 or 4 channels, or [N, C, H, W] for a grid of N. Bytes run from
  /// 0 to 255, and other types from 0 to 1. Throws InputError for another shape.
  void add_image(const std::string& name, const at::Tensor& image) const;
  /// Leaves out the values that are not finite.
  void add_histogram(const std::string& name, const at::Tensor& values) const;

 private:
  class Writer;
  std::shared_ptr<Writer> writer_;
};

}  // namespace muster
