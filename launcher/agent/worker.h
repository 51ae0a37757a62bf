#pragma once

#include <vector>

#include "launcher/io/link.h"
#include "os/file_descriptor.h"

namespace muster::launcher {

/// Serves the link until it ends or `lifeline` hangs up. Then ends every descendant. It passes the signals
/// `for_ranks` on to the ranks.
void run_worker(ByteStream link, os::FileDescriptor lifeline, std::vector<int> for_ranks);

}  // namespace muster::launcher
