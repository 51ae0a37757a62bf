#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "launcher/plan/allocation.h"
#include "launcher/plan/hostfile.h"
#include "launcher/plan/rules.h"

namespace muster::launcher {

/// Gives each host one index however it is spelled, and decides how it is reached.
class HostTable {
 public:
  /// Both must outlive the table.
  HostTable(const Surroundings& surroundings, const std::optional<Allocation>& allocation);

  /// Throws InputError for a host outside the allocation.
  int add(const HostEntry& entry);
  /// An offer for each host, in the order of first mention. Several mentions add up, each as at least one
  /// slot.
  std::vector<Offer> add_all(std::span<const HostEntry> entries);

  bool is_this_host(int index) const;

  std::vector<Host> hosts;
  std::vector<HostLimits> limits;

 private:
  bool names_this_host(const std::string& name) const;
  int insert(const HostEntry& entry);
  /// The allocation's name for a host.
  const std::string& allocated_name(const std::string& name) const;

  const Surroundings& surroundings_;
  const std::optional<Allocation>& allocation_;
  /// By name and port. This host's key is empty.
  std::unordered_map<std::string, int> indices_;
  /// By full name, by short name, and for this host by the empty one.
  std::unordered_map<std::string, std::string> allocated_;
};

}  // namespace muster::launcher
