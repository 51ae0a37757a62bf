#pragma once

#include <functional>

namespace muster::os {

/// Like std::atexit, but `action` is told the exit status, and does not run in a forked copy of the process.
void at_exit(std::function<void(int status)> action);

}  // namespace muster::os
