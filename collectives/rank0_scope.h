#pragma once

#include <string_view>

namespace muster::collectives {

/// Marks code, on this thread, that only rank 0 runs. A collective there would wait for ranks that never
/// come, so it throws instead; in a world of one too, so that the mistake shows before the job is scaled up.
class Rank0Scope {
 public:
  Rank0Scope();
  Rank0Scope(const Rank0Scope&) = delete;
  Rank0Scope& operator=(const Rank0Scope&) = delete;
  ~Rank0Scope();

  /// Throws Error inside a scope. `what` names the thing that needs all ranks.
  static void refuse(std::string_view what);
  /// The same if any thread is inside one. For backward passes, which run on a thread of their GPU.
  static void refuse_on_any_thread(std::string_view what);
};

}  // namespace muster::collectives
