#pragma once

#include <string>
#include <vector>

namespace muster::os {

std::string host_name();

/// Equal in two processes only if they share the kernel, the host name and the network.
std::string host_identity();

struct Interface {
  std::string name;
  /// IPv4, dotted.
  std::string address;
};

/// The network interfaces that are up, but for loopback. One with several addresses comes once for each.
std::vector<Interface> interfaces();

/// The absolute path of this process's program.
std::string own_program();

}  // namespace muster::os
