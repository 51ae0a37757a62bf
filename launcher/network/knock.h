#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "os/file_descriptor.h"

namespace muster::launcher {

/// Calls `port` at all `addresses` at once, and sends nothing. Returns a socket for each address, which is
/// empty unless the peer there has greeted with `token`: an address may lead nowhere, or to another host than
/// was meant.
///
/// It blocks for `limit` at most. After the first greeting, the other addresses get only `afterwards` more.
std::vector<os::FileDescriptor> knock(const std::vector<std::string>& addresses, std::uint16_t port,
                                      const std::string& token, std::chrono::milliseconds limit,
                                      std::chrono::milliseconds afterwards);

}  // namespace muster::launcher
