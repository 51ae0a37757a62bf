#pragma once

namespace muster::launcher::pmix {

/// Serves PMIx to the ranks of one attempt on one host, as told over the link on stdin, until that link ends.
/// It is a process of its own because libpmix may hang or crash when its clients are killed. Returns the
/// status to exit with.
int run_server();

}  // namespace muster::launcher::pmix
