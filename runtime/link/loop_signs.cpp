#include "runtime/link/loop_signs.h"

namespace muster::link {

void LoopSigns::fetching(bool, std::optional<std::int64_t>) { cluster::progress(); }

void LoopSigns::fetched() { cluster::progress(); }

void LoopSigns::ran_out() { cluster::progress(); }

}  // namespace muster::link
