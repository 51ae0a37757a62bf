#pragma once

#include <filesystem>
#include <functional>

#include <muster/engine.h>
#include <muster/score.h>

namespace muster {

struct BestModelsOptions {
  int keep = 1;
  /// What is saved, such as WeightAverage::weights(). By default, the engine's part "model".
  std::function<StateDict()> weights{};
};

/// Has rank 0 keep the weights with the best scores in `folder`, under names such as
/// step-469.val-accuracy.0.8778.safetensors, and a copy of the very best as best.safetensors. Of equal scores
/// the earlier wins. The files themselves are its state, so one goes only when better ones are on disk. Give
/// each BestModels a folder of its own.
class BestModels {
 public:
  BestModels(std::filesystem::path folder, Score score, BestModelsOptions options = {});
  void attach_to(Engine& engine) const;

 private:
  std::filesystem::path folder_;
  Score score_;
  BestModelsOptions options_;
};

}  // namespace muster
