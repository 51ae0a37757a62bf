#include "launcher/plan/binding.h"

#include <algorithm>
#include <map>
#include <numeric>

#include <muster/error.h>

#include "launcher/plan/text.h"

namespace muster::launcher {
namespace {

using Rank = Placement::Rank;
/// Indices in Hardware::cores, in rising order.
using Cores = std::vector<int>;

cluster::Hardware with_threads_as_cores(const cluster::Hardware& hardware) {
  cluster::Hardware result{.gpus = hardware.gpus};
  for (const cluster::Core& core : hardware.cores) {
    for (const int cpu : core.cpus) result.cores.push_back({{cpu}, core.socket, core.numa});
  }
  return result;
}

class Binder {
 public:
  Binder(const Directives& directives, const std::string& host, const cluster::Hardware& hardware,
         std::span<Rank> ranks)
      : directives_(directives), host_(host), hardware_(hardware), ranks_(ranks) {}

  void bind_by_policy() {
    switch (directives_.binding) {
      case Object::Host: return;
      case Object::Gpu: return bind_near_gpus();
      case Object::Socket:
      case Object::Numa: return bind_to_groups();
      case Object::Core:
      case Object::Thread: return bind_to_cores();
    }
  }

  void bind_as_pinned(const std::vector<Pin>& pins) {
    const std::vector<Cores> sockets = groups_of(Object::Socket);
    const Cores all = groups_of(Object::Host).front();
    const Cores none;
    for (Rank& rank : ranks_) {
      Cores cores;
      for (const auto& [socket, first, last] : pins[rank.number].cores) {
        const Cores* among = &all;
        if (socket) among = *socket < std::ssize(sockets) ? &sockets[*socket] : &none;
        if (last.value_or(first) >= std::ssize(*among)) {
          throw InputError("the rankfile binds rank " + std::to_string(rank.number) + " to core " +
                           std::to_string(last.value_or(first)) + " of " +
                           (socket ? "socket " + std::to_string(*socket) + " of " : "") + host_ +
                           ", which has " + count_of(std::ssize(*among), "usable core"));
        }
        cores.insert(cores.end(), among->begin() + first, last ? among->begin() + *last + 1 : among->end());
      }
      std::ranges::sort(cores);
      cores.erase(std::ranges::unique(cores).begin(), cores.end());
      if (!cores.empty()) bind(rank, cores);
    }
  }

 private:
  int group_of(int core, Object object) const {
    if (object == Object::Socket) return hardware_.cores[core].socket;
    if (object == Object::Numa) return hardware_.cores[core].numa;
    return object == Object::Core || object == Object::Thread ? core : 0;
  }

  /// The cores of each such part of the host.
  std::vector<Cores> groups_of(Object object) const {
    std::map<int, Cores> by_index;
    for (int core = 0; core < std::ssize(hardware_.cores); ++core)
      by_index[group_of(core, object)].push_back(core);
    std::vector<Cores> groups;
    groups.reserve(by_index.size());
    for (auto& [index, cores] : by_index) groups.push_back(std::move(cores));
    return groups;
  }

  /// For each rank, the one of `groups` parts to which it is mapped.
  std::vector<int> homes(std::size_t groups, bool in_blocks) const {
    const int block = in_blocks && directives_.ranking != Directives::Ranking::Object
                          ? std::max(directives_.ranks_per_object, 1)
                          : 1;
    std::vector<int> homes(ranks_.size());
    for (std::size_t i = 0; i < homes.size(); ++i) homes[i] = static_cast<int>(i / block % groups);
    if (directives_.ranking == Directives::Ranking::Core) std::ranges::sort(homes);
    return homes;
  }

  void bind(Rank& rank, std::span<const int> cores, int sharers = 1) const {
    rank.cpus.clear();
    for (const int core : cores) {
      const std::vector<int>& cpus = hardware_.cores[core].cpus;
      rank.cpus.insert(rank.cpus.end(), cpus.begin(), cpus.end());
    }
    std::ranges::sort(rank.cpus);
    rank.threads = std::max(static_cast<int>(cores.size()) / sharers, 1);
  }

  void bind_to_cores() {
    const bool in_groups = directives_.object == Object::Socket || directives_.object == Object::Numa;
    const std::vector<Cores> groups = groups_of(in_groups ? directives_.object : Object::Host);
    const std::vector<int> home = homes(groups.size(), /*in_blocks=*/true);
    const std::size_t each = directives_.cores_per_rank.value_or(1);
    std::vector<std::size_t> taken(groups.size());
    for (std::size_t i = 0; i < ranks_.size(); ++i) {
      const Cores& group = groups[home[i]];
      if (each > group.size() || (taken[home[i]] + each > group.size() && !directives_.overload)) {
        throw InputError("cannot bind " + count_of(std::ranges::count(home, home[i]), "rank") + " to " +
                         count_of(static_cast<int>(each), "core") +
                         " each: " + (in_groups ? "their part of " : "") + host_ + " has " +
                         count_of(std::ssize(group), "usable core") +
                         (each > group.size() ? "" : "; see --bind-to core:overload-allowed"));
      }
      Cores cores(each);
      for (int& core : cores) core = group[taken[home[i]]++ % group.size()];
      bind(ranks_[i], cores);
    }
  }

  /// A rank that is mapped to a part of the host is bound to the groups that this part touches. Others take
  /// turns.
  void bind_to_groups() {
    const bool mapped = directives_.object != Object::Host && directives_.object != Object::Gpu;
    const std::vector<Cores> parts = groups_of(mapped ? directives_.object : directives_.binding);
    const std::vector<int> home = homes(parts.size(), mapped);
    std::map<int, Cores> groups;
    for (Cores& cores : groups_of(directives_.binding)) {
      const int index = group_of(cores.front(), directives_.binding);
      groups[index] = std::move(cores);
    }
    std::map<int, int> sharers;
    std::vector<int> chosen;
    for (const int part : home) {
      const int core = *std::ranges::min_element(
          parts[part], {}, [&](int candidate) { return sharers[group_of(candidate, directives_.binding)]; });
      ++sharers[chosen.emplace_back(group_of(core, directives_.binding))];
    }
    for (std::size_t i = 0; i < ranks_.size(); ++i) bind(ranks_[i], groups[chosen[i]], sharers[chosen[i]]);
  }

  /// All cores, if none is known to be near.
  Cores cores_near(const cluster::Gpu& gpu) const {
    std::vector<int> cpus = gpu.near_cpus;
    std::ranges::sort(cpus);
    Cores all(hardware_.cores.size());
    std::iota(all.begin(), all.end(), 0);
    Cores near;
    std::ranges::copy_if(all, std::back_inserter(near), [&](int core) {
      return std::ranges::binary_search(cpus, hardware_.cores[core].cpus.front());
    });
    return near.empty() ? all : near;
  }

  /// Local rank i is taken to use GPU i. With more ranks than GPUs, nothing says which uses which.
  void bind_near_gpus() {
    if (ranks_.size() > hardware_.gpus.size()) return;
    std::map<Cores, std::vector<Rank*>> neighbours;
    for (std::size_t i = 0; i < ranks_.size(); ++i)
      neighbours[cores_near(hardware_.gpus[i])].push_back(&ranks_[i]);

    // Shares are disjoint only if the neighbourhoods are, and each has a core for each of its ranks.
    std::vector<int> claims(hardware_.cores.size());
    const bool apart = std::ranges::all_of(neighbours, [&](const auto& entry) {
      return entry.first.size() >= entry.second.size() &&
             std::ranges::all_of(entry.first, [&](int core) { return ++claims[core] == 1; });
    });
    if (!apart) {
      neighbours.clear();
      for (Rank& rank : ranks_) neighbours[cores_near({})].push_back(&rank);
    }
    for (const auto& [cores, ranks] : neighbours) {
      for (std::size_t i = 0; i < ranks.size(); ++i) {
        const std::size_t first = i * cores.size() / ranks.size();
        const std::size_t end = (i + 1) * cores.size() / ranks.size();
        bind(*ranks[i], std::span(cores).subspan(first, std::max<std::size_t>(end - first, 1)));
      }
    }
  }

  const Directives& directives_;
  const std::string& host_;
  const cluster::Hardware& hardware_;
  std::span<Rank> ranks_;
};

}  // namespace

void bind_ranks(const PlacementRules& rules, const std::string& host, const cluster::Hardware& hardware,
                std::span<Placement::Rank> ranks) {
  const Directives& directives = rules.directives;
  std::optional<cluster::Hardware> by_threads;
  if (directives.threads_as_cores || directives.binding == Object::Thread) {
    by_threads = with_threads_as_cores(hardware);
  }
  const cluster::Hardware& usable = by_threads ? *by_threads : hardware;
  const int share = std::max(static_cast<int>(usable.cores.size() / ranks.size()), 1);
  for (Rank& rank : ranks) rank.threads = directives.cores_per_rank.value_or(share);

  Binder binder(directives, host, usable, ranks);
  const auto has_pinned_cores = [&](const Rank& rank) { return !rules.pins[rank.number].cores.empty(); };
  if (!rules.pins.empty() && directives.binding != Object::Host &&
      std::ranges::any_of(ranks, has_pinned_cores)) {
    binder.bind_as_pinned(rules.pins);
  } else {
    binder.bind_by_policy();
  }
}

}  // namespace muster::launcher
