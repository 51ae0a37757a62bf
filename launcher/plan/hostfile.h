#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Hosts as users write them. All functions throw InputError.
namespace muster::launcher {

/// One mention of a host. Its name and user are safe in the command lines of ssh and srun.
struct HostEntry {
  std::string name;
  std::string user{};
  std::uint16_t port = 0;
  std::optional<int> slots{};
  std::optional<int> max_slots{};

  bool operator==(const HostEntry&) const = default;
};

/// `[USER@]NAME[:SLOTS]`. An IPv6 address needs brackets only before a count.
HostEntry parse_host(std::string_view text);

/// The value of -H. A bare name has one slot, and `NAME:*` leaves the count open.
std::vector<HostEntry> parse_host_flag(std::string_view list);

/// An entry for each line that names a host.
std::vector<HostEntry> parse_hosts(std::string_view path, std::string_view text);

/// The same, of which there must be at least one.
std::vector<HostEntry> parse_hostfile(std::string_view path, std::string_view text);

}  // namespace muster::launcher
