#pragma once

#include <optional>

#include <muster/events.h>

#include "runtime/link/loop_signs.h"

namespace muster::link {

/// Works out from an engine's events what it is at, and shows that in the vitals.
class EngineSigns {
 public:
  /// Lives while the handlers of an event run.
  class Firing {
   public:
    /// `measured` says that the event is an Event::measured(), and `learning` that gradients are enabled.
    Firing(EngineSigns& engine, const Event& event, const State& state, bool measured, bool learning);
    Firing(const Firing&) = delete;
    Firing& operator=(const Firing&) = delete;
    ~Firing();

   private:
    std::optional<RunSigns>& run_;
    const Event& event_;
    std::optional<cluster::InPhase> phase_;
  };

 private:
  std::optional<RunSigns> run_;
};

}  // namespace muster::link
