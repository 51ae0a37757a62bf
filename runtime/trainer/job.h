#pragma once

#include "runtime/trainer/recipe.h"

namespace muster::job {

/// Makes the world and all that the recipe names, and trains.
void run(const Recipe& recipe);

/// Has a run that finds no checkpoint of its own start from the recipe's weights or checkpoint, if it names
/// any. Call it after the handlers have been attached. `steps_in_pass` take this run once over its data.
void attach_start(const StartRecipe& start, const Job& job, std::int64_t steps_in_pass);

}  // namespace muster::job
