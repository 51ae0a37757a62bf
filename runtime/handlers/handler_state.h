#pragma once

#include <string>
#include <utility>

#include <muster/engine.h>

namespace muster::handlers {

/// Tracks a handler's state as NAME or, beside another of its kind, as NAME-2 and so on. A run that is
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
