#pragma once

#include <string>

#include <muster/engine.h>

namespace muster {

/// Records those of `figures` that are single numbers, as "PREFIX/NAME".
inline void record_figures(Engine& engine, const std::string& prefix, const StateDict& figures) {
  for (const auto& [name, figure] : figures) {
    if (figure.dim() > 0) continue;
    const std::string metric = c10::str(prefix, "/", name);
    if (engine.state().recorded.contains(metric)) {
      throw InputError("'" + metric +
                       "' is recorded twice in a step; give the metric, meter or evaluator another name");
    }
    engine.record(metric, figure.item<double>());
  }
}

}  // namespace muster
