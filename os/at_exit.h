#pragma once

#include <chrono>
#include <functional>

namespace muster::os {

/// Like std::atexit, but `action` is told the exit status, and does not run in a forked copy of the process.
void at_exit(std::function<void(int status)> action);

/// For a call on the way out that has no deadline of its own: if the process still lives after `patience`,
/// says that it is stuck in `call`, and exits with status 1.
void exit_after(std::chrono::milliseconds patience, const char* call);

}  // namespace muster::os
