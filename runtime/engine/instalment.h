#pragma once

#include <atomic>
#include <string>

#include <muster/world.h>

#include "formats/job_identity.h"
#include "runtime/checkpoint/entries.h"

/// An instalment is what one job does of a run. When the launcher restarts the job the instalment goes on,
/// even if it had reached its end; any other resume begins a new one.
namespace muster::detail::instalment {

/// The same in all attempts that one launcher makes.
inline std::string job_name() {
  const auto job = formats::JobIdentity::of_this_process();
  return job.launch.empty() ? "" : c10::str(job.launch, "/", job.requeues);
}

/// Set once a run of this process has been suspended: if the program runs it again, it wants more.
inline std::atomic<bool> has_ended = false;

/// Says in `saved` whose instalment it is.
inline void sign(StateDict& saved) { saved["job"] = checkpoint::text(job_name()); }

inline bool goes_on(const StateDict& saved, const World& world) {
  return world.restart_count() > 0 && !has_ended && !job_name().empty() && saved.contains("job") &&
         checkpoint::text_in(saved, "job") == job_name();
}

}  // namespace muster::detail::instalment
