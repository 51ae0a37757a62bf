#include "runtime/link/agent_link.h"

namespace muster::link {

void join_agent() {}

std::optional<std::int64_t> checkpoint_known_to_launcher(const std::filesystem::path&) {
  return std::nullopt;
}

void report_checkpoint(const std::filesystem::path&, std::int64_t, bool) {}

}  // namespace muster::link
