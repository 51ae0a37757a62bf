#pragma once

#include "os/file_descriptor.h"

namespace muster::launcher {

/// Serves the link on stdin and stdout until it ends or `lifeline` hangs up. Then ends every descendant.
void run_worker(os::FileDescriptor lifeline);

}  // namespace muster::launcher
