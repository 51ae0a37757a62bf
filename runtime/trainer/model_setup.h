#pragma once

#include <string>
#include <vector>

#include "runtime/trainer/recipe.h"

// Getting a job's model ready to train. What does not fit the config throws InputError.
namespace muster::job {

/// With the same weights on all ranks.
JobModel make_model(const ModelRecipe& recipe, const DataShape& shape, const World& world);

/// Also freezes what the recipe says, so call it before the model is wrapped.
std::vector<ParameterGroup> group_parameters(const OptimizerRecipe& recipe, const torch::nn::Module& module);

/// What a rehearsal knows of a split.
struct Specimen {
  std::string split;
  Sample sample;  ///< the first, after its transforms
  std::int64_t classes;
};

/// Tries model, loss and metrics, so that a split that they do not fit fails now, and not after the training.
void rehearse(const Recipe& recipe, const JobModel& model, const Specimen& specimen, c10::Device device);

}  // namespace muster::job
