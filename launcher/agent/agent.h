#pragma once

#include <string_view>

namespace muster::launcher {

/// The one argument that makes `muster` an agent.
inline constexpr std::string_view kAgentFlag = "--agent";

/// Runs the ranks of this host as told over the link on stdin and stdout, until that link ends.
///
/// The agent is two processes: the worker does the work, and its parent, the keeper, only waits. Both are
/// subreapers and each notices the other's death, so whichever survives a SIGKILL ends every descendant. Both
/// hold the link open until they exit, so its end tells `muster` that nothing is left here.
///
/// Returns in both. The keeper's result is the worker's exit status as a shell would give it.
int run_agent();

}  // namespace muster::launcher
