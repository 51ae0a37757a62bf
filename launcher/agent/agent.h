#pragma once

#include <optional>
#include <string>

namespace muster::launcher {

/// Runs the ranks of this host as told over a link, until that ends. The link is stdin and stdout, or a
/// connection to the text of a CallBack.
///
/// The agent is two processes: the worker does the work, and its parent, the keeper, only waits. Both are
/// subreapers and each notices the other's death, so whichever survives a SIGKILL ends every descendant. Both
/// hold the link open until they exit, so its end tells `muster` that nothing is left here. If the worker is
/// frozen when the lease runs out, the keeper ends it and the ranks.
///
/// Returns in both. The keeper's result is the worker's exit status as a shell would give it.
int run_agent(const std::optional<std::string>& call_back_to);

}  // namespace muster::launcher
