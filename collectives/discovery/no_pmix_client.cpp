// In place of pmix_client.cpp, where libpmix's headers are missing.
#include "collectives/discovery/pmix_client.h"

namespace muster::collectives::discovery::pmix {

constexpr const char* kNotBuilt = "this program was built without libpmix's headers";

void publish(const std::string&, const std::string&, std::chrono::milliseconds) {
  throw Unavailable(kNotBuilt);
}

std::optional<std::string> look_up(const std::string&, std::chrono::milliseconds) {
  throw Unavailable(kNotBuilt);
}

}  // namespace muster::collectives::discovery::pmix
