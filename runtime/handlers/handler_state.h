#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <utility>

#include <muster/engine.h>

namespace muster::handlers {

/// A metric's name as a part of a file's: "val/loss" is "val-loss".
inline std::string label_of(std::string metric) {
  std::ranges::replace_if(metric, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; }, '-');
  return metric;
}

/// Tracks a handler's state as NAME or, beside another of that name, as NAME-2 and so on. A run that is
/// resumed with a handler that it did not have before starts that one afresh.
inline void track_beside(Engine& engine, const std::string& name, Stateful part) {
  std::string unused = name;
  for (int count = 2; engine.parts().contains(unused); ++count) unused = name + "-" + std::to_string(count);
  part.optional = true;
  engine.track(unused, std::move(part));
}

/// Calls `forget` when a run starts from nothing, as the second run of one engine may.
inline void on_fresh_start(Engine& engine, Handler forget) {
  engine.on(Event::Started, {.once = 0}, std::move(forget));
}

}  // namespace muster::handlers
