#include "launcher/plan/mapping.h"

#include <algorithm>
#include <numeric>

#include <muster/error.h>

#include "launcher/plan/text.h"

namespace muster::launcher {
namespace {

using Mapping = Directives::Mapping;

/// One host's part in one program.
struct Share {
  int host;
  /// How many ranks fit in its free slots, and how many below its max_slots.
  int free;
  int room;
  /// The ranks of earlier programs, less the slots.
  int load;
  int ranks = 0;
};

long long total(const std::vector<Share>& shares, int Share::* field) {
  return std::accumulate(shares.begin(), shares.end(), 0LL,
                         [&](long long sum, const Share& share) { return sum + share.*field; });
}

/// Where Open MPI starts to deal. From the host at which the program before started, it takes the first with
/// a free slot; failing that the last of the least loaded, but only if the last host has less load than the
/// first.
std::ptrdiff_t starting_point(const std::vector<Share>& shares, int previous_host) {
  const std::ptrdiff_t count = std::ssize(shares);
  const std::ptrdiff_t first =
      (std::ranges::find(shares, previous_host, &Share::host) - shares.begin()) % count;
  std::ptrdiff_t lightest = first;
  for (std::ptrdiff_t step = 0; step < count; ++step) {
    const std::ptrdiff_t at = (first + step) % count;
    if (shares[at].free > 0) return at;
    if (shares[at].load <= shares[lightest].load) lightest = at;
  }
  return shares[(first + count - 1) % count].load < shares[first].load ? lightest : first;
}

/// Fills the free slots of one host after another, and returns how many ranks are left.
int fill(std::vector<Share>& shares, int left) {
  for (Share& share : shares) {
    share.ranks = std::min(share.free, left);
    left -= share.ranks;
  }
  return left;
}

/// Deals out ranks evenly, up to each host's `cap`, which must suffice. Where hosts differ, Open MPI does not
/// go round one by one: it offers each the average, and then does the same with what was turned down.
void spread(std::vector<Share>& shares, int left, int Share::* cap) {
  std::vector<Share*> takers;
  takers.reserve(shares.size());
  for (Share& share : shares) takers.push_back(&share);
  while (left > 0) {
    const int count = static_cast<int>(takers.size());
    const int average = std::max(left / count, 1);
    int extra = left > count ? left % count : 0;
    std::erase_if(takers, [&](const Share* share) { return share->ranks == share->*cap; });
    for (Share* share : takers) {
      const int taken = std::min({average + (extra-- > 0 ? 1 : 0), share->*cap - share->ranks, left});
      share->ranks += taken;
      left -= taken;
    }
  }
}

class Mapper {
 public:
  Mapper(const Plan& plan, std::span<const cluster::Hardware> hardware, bool count_gpus)
      : plan_(plan), hardware_(hardware), count_gpus_(count_gpus) {
    placement_.by_host.resize(plan.hosts.size());
  }

  Placement map() && {
    for (const Demand& demand : rules_.demands) {
      if (directives_.mapping == Mapping::Sequence) {
        for (int i = 0; i < *demand.ranks; ++i) add_rank(rules_.pins[next_rank_].host);
      } else {
        std::vector<Share> shares = shares_of(demand);
        if (directives_.mapping == Mapping::PerObject) {
          deal_per_object(shares, demand.ranks);
        } else {
          deal(shares, demand.ranks);
        }
        number(std::move(shares));
      }
      ++program_;
    }
    return std::move(placement_);
  }

 private:
  bool may_exceed_slots() const {
    return directives_.oversubscription == Directives::Excess::Allowed && !slots_are_gpus_;
  }

  int slots_of(const Offer& offer) {
    const cluster::Hardware& hardware = hardware_[offer.host];
    const int gpus = offer.gpus_first ? count_objects(hardware, Object::Gpu) : 0;
    if (gpus > 0 && count_gpus_) {
      slots_are_gpus_ = true;
      return gpus;
    }
    if (offer.slots) return std::max(gpus, *offer.slots);
    if (directives_.slot_object) return count_objects(hardware, *directives_.slot_object);
    const int cores = count_objects(hardware, directives_.threads_as_cores ? Object::Thread : Object::Core);
    return std::max({gpus, cores / directives_.cores_per_rank.value_or(1), 1});
  }

  std::vector<Share> shares_of(const Demand& demand) {
    std::vector<Share> shares;
    for (const Offer& offer : demand.offers) {
      const HostLimits& limits = rules_.limits[offer.host];
      const int used = static_cast<int>(placement_.by_host[offer.host].size());
      const int slots = slots_of(offer);
      const int room = limits.max_ranks - used;
      const int free = std::clamp(std::max(slots, limits.pooled_slots) - used, 0, std::min(slots, room));
      shares.push_back({offer.host, free, room, used - slots});
    }
    return shares;
  }

  void deal(std::vector<Share>& shares, std::optional<int> wanted) {
    const long long slots = total(shares, &Share::free);
    if (!wanted && slots == 0) throw Shortage("none of the hosts has a slot");
    const int ranks = wanted.value_or(static_cast<int>(std::min(slots, cluster::kMaxRanks + 1LL)));
    const bool fits = ranks <= slots;
    if (!fits && !may_exceed_slots()) {
      throw Shortage("cannot place " + count_of(ranks, "rank") + " in " + count_of(slots, "free slot") +
                     "; give more, as in -H HOST:SLOTS, or add --oversubscribe");
    }
    if (const long long room = total(shares, &Share::room); ranks > room) {
      throw InputError("cannot place " + count_of(ranks, "rank") + ": max_slots allows " +
                       std::to_string(room));
    }
    if (!may_exceed_slots()) std::erase_if(shares, [](const Share& share) { return share.free == 0; });
    const std::ptrdiff_t start = starting_point(shares, starting_host_);
    starting_host_ = shares[start].host;
    std::ranges::rotate(shares, shares.begin() + start);
    if (directives_.mapping == Mapping::Fill) {
      spread(shares, fill(shares, ranks), &Share::room);
    } else {
      spread(shares, ranks, fits ? &Share::free : &Share::room);
    }
    std::ranges::rotate(shares, shares.end() - start);
  }

  void deal_per_object(std::vector<Share>& shares, std::optional<int> wanted) const {
    int left = wanted.value_or(cluster::kMaxRanks + 1);
    for (Share& share : shares) {
      if (left == 0) return;
      const std::string& name = plan_.hosts[share.host].name;
      const int objects = count_objects(hardware_[share.host], directives_.object);
      if (objects == 0) throw InputError("--per-gpu finds no GPU on " + name);
      share.ranks = std::min(objects * directives_.ranks_per_object, left);
      left -= share.ranks;
      if (share.ranks > share.free && !directives_.ignore_slots && !may_exceed_slots()) {
        throw Shortage("cannot place " + count_of(share.ranks, "rank") + " on " + name + ", which has " +
                       count_of(share.free, "free slot") +
                       "; give more, as in -H HOST:SLOTS, or add --oversubscribe");
      }
    }
    if (wanted && left > 0) {
      throw InputError("cannot place " + count_of(*wanted, "rank") +
                       ": at the given number for each host, socket or GPU there is room for " +
                       std::to_string(*wanted - left));
    }
  }

  void number(std::vector<Share> shares) {
    const bool by_host = directives_.ranking == Directives::Ranking::Host;
    while (!shares.empty()) {
      for (Share& share : shares) {
        const int turn = by_host ? std::min(share.ranks, 1) : share.ranks;
        for (int i = 0; i < turn; ++i) add_rank(share.host);
        share.ranks -= turn;
      }
      std::erase_if(shares, [](const Share& share) { return share.ranks == 0; });
    }
  }

  void add_rank(int host) {
    std::vector<Placement::Rank>& ranks = placement_.by_host[host];
    const int most = std::min(rules_.limits[host].max_ranks, kMaxRanksPerHost);
    if (std::ssize(ranks) == most) {
      throw InputError("too many ranks for " + plan_.hosts[host].name + "; " +
                       (most == kMaxRanksPerHost ? "the limit for one host" : "its max_slots") + " is " +
                       std::to_string(most));
    }
    if (next_rank_ == cluster::kMaxRanks) throw InputError("the limit is " + count_of(next_rank_, "rank"));
    ranks.push_back({.number = next_rank_++, .program = program_});
  }

  const Plan& plan_;
  const PlacementRules& rules_ = *plan_.rules;
  const Directives& directives_ = rules_.directives;
  std::span<const cluster::Hardware> hardware_;
  bool count_gpus_;
  bool slots_are_gpus_ = false;
  Placement placement_;
  int program_ = 0;
  int next_rank_ = 0;
  int starting_host_ = -1;
};

}  // namespace

Placement map_ranks(const Plan& plan, std::span<const cluster::Hardware> hardware) {
  try {
    return Mapper(plan, hardware, /*count_gpus=*/true).map();
  } catch (const Shortage&) {
    Placement placement = Mapper(plan, hardware, /*count_gpus=*/false).map();
    placement.notices.emplace_back(
        "there are more ranks than GPUs, so slots are counted by cores, as mpirun does");
    return placement;
  }
}

int count_objects(const cluster::Hardware& hardware, Object object) {
  const auto highest = [&](int cluster::Core::* index) {
    return (*std::ranges::max_element(hardware.cores, {}, index)).*index;
  };
  switch (object) {
    case Object::Host: return 1;
    case Object::Socket: return highest(&cluster::Core::socket) + 1;
    case Object::Numa: return highest(&cluster::Core::numa) + 1;
    case Object::Core: return static_cast<int>(hardware.cores.size());
    case Object::Gpu: return static_cast<int>(hardware.gpus.size());
    case Object::Thread: break;
  }
  std::size_t threads = 0;
  for (const cluster::Core& core : hardware.cores) threads += core.cpus.size();
  return static_cast<int>(threads);
}

}  // namespace muster::launcher
