#include "os/host.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/utsname.h>

#include <filesystem>
#include <fstream>
#include <memory>

#include "os/file_descriptor.h"
#include "os/tcp.h"

namespace muster::os {

std::string host_name() {
  utsname names{};
  if (::uname(&names) != 0) throw_errno("cannot read the host's name");
  return names.nodename;
}

std::string host_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  return host_name() + " " + boot + " " +
         std::filesystem::read_symlink("/proc/self/ns/net", unknown).string();
}

std::vector<Interface> interfaces() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw_errno("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<Interface> found;
  for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
    const bool usable = (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    if (usable && entry->ifa_addr && entry->ifa_addr->sa_family == AF_INET) {
      found.push_back({entry->ifa_name, dotted(*reinterpret_cast<const sockaddr_in*>(entry->ifa_addr))});
    }
  }
  return found;
}

std::string own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace muster::os
