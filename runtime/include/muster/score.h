#pragma once

#include <string>
#include <utility>

namespace muster {

/// A recorded value by which models are judged, such as "val/accuracy". One that is not finite is never good.
struct Score {
  std::string metric;
  bool higher_is_better = false;
};

inline Score maximize(std::string metric) { return {std::move(metric), true}; }
inline Score minimize(std::string metric) { return {std::move(metric), false}; }

}  // namespace muster
