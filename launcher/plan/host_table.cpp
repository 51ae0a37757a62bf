#include "launcher/plan/host_table.h"

#include <algorithm>

#include <muster/error.h>

#include "cluster/host_list.h"
#include "launcher/plan/text.h"

namespace muster::launcher {
namespace {

/// Without its domain. An address stays whole.
std::string short_name(const std::string& name) {
  const bool is_address = name.find_first_not_of("0123456789.") == std::string::npos;
  return is_address ? name : name.substr(0, name.find('.'));
}

int add_slots(int a, int b) { return static_cast<int>(std::min<long long>(0LL + a + b, cluster::kMaxRanks)); }

}  // namespace

HostTable::HostTable(const Surroundings& surroundings, const std::optional<Allocation>& allocation)
    : surroundings_(surroundings), allocation_(allocation) {
  if (!allocation) return;
  for (const HostEntry& host : allocation->hosts) {
    allocated_[lower_case(host.name)] = host.name;
    allocated_.emplace(short_name(lower_case(host.name)), host.name);
    if (names_this_host(host.name)) allocated_.emplace("", host.name);
  }
}

int HostTable::add(const HostEntry& entry) {
  if (!allocation_) return insert(entry);
  const std::string& name = allocated_name(entry.name);
  if (allocation_->is_slurm()) return insert({.name = name, .max_slots = entry.max_slots});
  return insert({.name = name, .user = entry.user, .port = entry.port, .max_slots = entry.max_slots});
}

std::vector<Offer> HostTable::add_all(std::span<const HostEntry> entries) {
  std::vector<Offer> offers;
  std::unordered_map<int, std::size_t> positions;
  for (const HostEntry& entry : entries) {
    const int host = add(entry);
    const auto [position, is_new] = positions.emplace(host, offers.size());
    if (is_new) {
      offers.push_back({.host = host, .slots = entry.slots});
    } else {
      std::optional<int>& slots = offers[position->second].slots;
      slots = add_slots(slots.value_or(1), entry.slots.value_or(1));
    }
  }
  return offers;
}

bool HostTable::is_this_host(int index) const {
  const Host& host = hosts[index];
  return host.route == Host::Route::Local || (host.port == 0 && names_this_host(host.name));
}

bool HostTable::names_this_host(const std::string& name) const {
  if (allocation_ && name == allocation_->own_node) return true;
  const std::string given = lower_case(name);
  const std::string own = lower_case(surroundings_.host_name);
  return given == own || given == short_name(own) || short_name(given) == own || given == "localhost" ||
         given == "127.0.0.1" || given == "::1" || std::ranges::count(surroundings_.addresses, given) > 0;
}

int HostTable::insert(const HostEntry& entry) {
  Host host{.name = entry.name, .route = Host::Route::Ssh, .user = entry.user, .port = entry.port};
  std::string key = lower_case(entry.name) + " " + std::to_string(entry.port);
  if (allocation_ && allocation_->is_slurm()) {
    host.route = Host::Route::Slurm;
  } else if (entry.user.empty() && entry.port == 0 && names_this_host(entry.name)) {
    host = {.name = surroundings_.host_name.empty() ? "localhost" : surroundings_.host_name};
    key.clear();
  }

  const auto [found, is_new] = indices_.emplace(key, static_cast<int>(hosts.size()));
  const int index = found->second;
  if (is_new) {
    if (index == cluster::kMaxHosts) throw InputError("the limit is " + count_of(cluster::kMaxHosts, "host"));
    hosts.push_back(host);
    limits.emplace_back();
  }
  std::string& user = hosts[index].user;
  if (user.empty()) user = host.user;
  if (!host.user.empty() && host.user != user) {
    throw InputError(host.name + " is given with two users, " + user + " and " + host.user);
  }
  if (entry.max_slots) limits[index].max_ranks = *entry.max_slots;
  return index;
}

const std::string& HostTable::allocated_name(const std::string& name) const {
  auto found = allocated_.find(lower_case(name));
  if (found == allocated_.end()) {
    found = allocated_.find(names_this_host(name) ? "" : short_name(lower_case(name)));
  }
  if (found != allocated_.end()) return found->second;
  throw InputError(name + " is not in the " + allocation_->system + " allocation");
}

}  // namespace muster::launcher
