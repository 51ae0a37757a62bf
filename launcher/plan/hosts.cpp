#include "launcher/plan/hosts.h"

#include <algorithm>
#include <map>

#include <muster/error.h>

#include "launcher/plan/directives.h"
#include "launcher/plan/host_table.h"
#include "launcher/plan/rankfile.h"
#include "launcher/plan/text.h"

namespace muster::launcher {
namespace {

using Entries = std::vector<HostEntry>;
using Mapping = Directives::Mapping;
using Excess = Directives::Excess;

struct Hostfile {
  Entries lines;
  std::map<std::string_view, const HostEntry*> first_lines;
};

/// Finds the hosts that each program may use.
class HostChooser {
 public:
  HostChooser(const Settings& job, const Surroundings& surroundings)
      : job_(job), surroundings_(surroundings), rules_{.directives = read_directives(job)} {
    if (!allocation_) return;
    for (const Offer& offer : table_.add_all(allocation_->hosts)) allocated_slots_[offer.host] = offer.slots;
  }

  void choose(std::span<const Context> contexts, Plan& plan) {
    plan.policy.under_slurm = allocation_ && allocation_->is_slurm();
    const bool can_move = contexts.size() == 1 && rules_.directives.mapping != Mapping::Sequence;
    if (!can_move && (plan.policy.min_ranks || plan.policy.discovers)) {
      throw InputError("--min-ranks and --discover need a single program, and no rankfile or --map-by seq");
    }
    keeps_spares_ = can_move && plan.policy.max_restarts > 0;
    if (plan.policy.discovers) {
      choose(contexts.front(), {}, plan);
    } else {
      choose_named(contexts, plan);
    }
    settle_min_ranks(plan);
  }

  void choose(const Context& context, const Entries& listed, Plan& plan) {
    rules_.demands.push_back({ranks_of(context.settings, 1), offers_from(listed)});
    keep_used_hosts(plan);
  }

 private:
  void choose_named(std::span<const Context> contexts, Plan& plan) {
    for (const Context& context : contexts) {
      for (const HostEntry& entry : flagged_hosts(context.settings)) {
        int& pooled = table_.limits[table_.add(entry)].pooled_slots;
        pooled = std::min(pooled + entry.slots.value_or(0), cluster::kMaxRanks);
      }
    }
    for (const Context& context : contexts) {
      const std::optional<int> ranks = ranks_of(context.settings, contexts.size());
      if (rules_.directives.mapping == Mapping::Sequence) {
        add_pinned(ranks, context.settings);
      } else {
        rules_.demands.push_back({ranks, offers_from(hosts_of(context.settings))});
        if (rules_.demands.back().offers.empty()) throw InputError("--nolocal leaves no host to run on");
        drop_needless_offers(rules_.demands.back());
        if (rules_.demands.back().offers.empty()) throw InputError("none of the hosts has a slot");
      }
    }
    keep_used_hosts(plan);
  }

  static void settle_min_ranks(Plan& plan) {
    std::optional<int>& least = plan.policy.min_ranks;
    const std::optional<int> most = plan.rules->demands.front().ranks;
    if (least && most && *least > *most) {
      throw InputError("--min-ranks " + std::to_string(*least) + " is more than -np " +
                       std::to_string(*most));
    }
    if (!least && (plan.policy.discovers || std::ranges::any_of(plan.hosts, &Host::spare))) {
      least = most.value_or(1);
    }
    if (least && plan.streams.stdin_rank >= *least) {
      throw InputError("--stdin names rank " + std::to_string(*plan.streams.stdin_rank) +
                       ", but the job may have only " + count_of(*least, "rank"));
    }
  }

  std::optional<int> ranks_of(const Settings& own, std::size_t programs) {
    const int ranks = own.has("np") ? own.last("np")->number(0, cluster::kMaxRanks) : 0;
    if (ranks == 0 && programs > 1 && !own.has("host") && rules_.directives.mapping != Mapping::PerObject) {
      throw InputError(
          "with several programs, each needs its own -np or -H; to pass ':' on, put -- before PROGRAM");
    }
    ranks_so_far_ += ranks;
    if (ranks_so_far_ > cluster::kMaxRanks) {
      throw InputError("the limit is " + count_of(cluster::kMaxRanks, "rank"));
    }
    open_ended_ |= ranks == 0;
    return ranks == 0 ? std::nullopt : std::optional(ranks);
  }

  /// Each is read once, as it may be a pipe.
  const Hostfile& hostfile(const std::string& path) {
    Hostfile& file = hostfiles_[path];
    if (file.lines.empty()) {
      file.lines = parse_hostfile(path, surroundings_.read_file(path));
      for (const HostEntry& line : file.lines) file.first_lines.emplace(line.name, &line);
    }
    return file;
  }

  const Setting* hostfile_of(const Settings& own) const {
    for (const Setting* file : {own.last("hostfile"), job_.last("hostfile"), job_.last("default-hostfile")}) {
      if (file) return file->value == "none" && file->name == "default-hostfile" ? nullptr : file;
    }
    return nullptr;
  }

  Entries flagged_hosts(const Settings& own) {
    Entries entries;
    for (const Setting& setting : own.all) {
      if (setting.name == "host")
        std::ranges::move(parse_host_flag(setting.value), std::back_inserter(entries));
    }
    for (HostEntry& entry : entries) complete(entry, own);
    return entries;
  }

  /// Adds what the hostfile says of a host that is named elsewhere, but for its slots.
  void complete(HostEntry& entry, const Settings& own) {
    const Setting* file = hostfile_of(own);
    if (!file) return;
    const auto& lines = hostfile(file->value).first_lines;
    const auto line = lines.find(entry.name);
    if (line == lines.end()) return;
    if (entry.user.empty()) entry.user = line->second->user;
    entry.port = line->second->port;
    entry.max_slots = line->second->max_slots;
  }

  Entries hosts_of(const Settings& own) {
    if (own.has("host")) return flagged_hosts(own);
    if (const Setting* file = hostfile_of(own)) return hostfile(file->value).lines;
    if (job_.has("host")) return flagged_hosts(job_);
    if (allocation_) {
      Entries entries;
      for (const auto& [host, slots] : allocated_slots_) {
        entries.push_back({.name = table_.hosts[host].name, .user = table_.hosts[host].user});
      }
      return entries;
    }
    Excess& excess = rules_.directives.oversubscription;
    if (excess == Excess::Unspecified) excess = Excess::Allowed;
    return {{.name = "localhost"}};
  }

  std::vector<Offer> offers_from(const Entries& entries) {
    const Directives& directives = rules_.directives;
    std::vector<Offer> offers = table_.add_all(entries);
    std::erase_if(offers, [&](const Offer& offer) { return is_barred(offer.host); });
    for (Offer& offer : offers) {
      if (offer.slots) continue;
      offer.slots = allocation_ ? allocated_slots_[offer.host] : directives.default_slots;
      offer.gpus_first = allocation_ ? allocation_->gpus_first : !offer.slots && !directives.slot_object;
    }
    return offers;
  }

  bool is_barred(int host) const { return rules_.directives.no_local && table_.is_this_host(host); }

  /// Keeps the first hosts that hold all ranks so far, whatever their hardware turns out to be. In a job that
  /// may be restarted, the others stay as spares.
  void drop_needless_offers(Demand& demand) {
    const Directives& directives = rules_.directives;
    const bool per_object = directives.mapping == Mapping::PerObject;
    if (directives.oversubscription != Excess::Allowed && !per_object) {
      std::erase_if(demand.offers, [](const Offer& offer) { return offer.slots == 0 && !offer.gpus_first; });
    }
    if (open_ended_) return;
    long long certain = 0;
    std::size_t needed = 0;
    for (; needed < demand.offers.size() && certain < ranks_so_far_; ++needed) {
      const Offer& offer = demand.offers[needed];
      int slots = std::min(offer.slots.value_or(1), table_.limits[offer.host].max_ranks);
      if (offer.gpus_first || directives.mapping == Mapping::Spread) slots = std::min(slots, 1);
      certain += per_object ? directives.ranks_per_object : slots;
    }
    for (const Offer& offer : std::span(demand.offers).subspan(needed)) {
      table_.hosts[offer.host].spare = keeps_spares_;
    }
    if (keeps_spares_) return;
    demand.offers.resize(needed);
    demand.offers.shrink_to_fit();
  }

  std::vector<Pin> read_rankfile(const std::string& path, const Settings& own) {
    const std::vector<Offer> listed = table_.add_all(hosts_of(own));
    std::vector<Pin> pins;
    for (RankfileEntry& entry : parse_rankfile(path, surroundings_.read_file(path))) {
      if (entry.relative_host >= std::ssize(listed)) {
        throw InputError("the rankfile names +n" + std::to_string(*entry.relative_host) +
                         ", but the job has " + count_of(std::ssize(listed), "host"));
      }
      complete(entry.host, own);
      const int host = entry.relative_host ? listed[*entry.relative_host].host : table_.add(entry.host);
      if (is_barred(host)) throw InputError("the rankfile names this host, which --nolocal rules out");
      pins.push_back({host, std::move(entry.cores)});
    }
    return pins;
  }

  /// A program with hosts of its own starts at the first of them. Others go on where the one before stopped.
  void add_pinned(std::optional<int> ranks, const Settings& own) {
    const Setting* rankfile = job_.last("rankfile");
    if (rules_.demands.empty() || (!rankfile && (own.has("host") || own.has("hostfile")))) {
      sequence_.clear();
      if (rankfile) sequence_ = read_rankfile(rankfile->value, own);
      for (const HostEntry& entry : rankfile ? Entries() : hosts_of(own)) {
        if (const int host = table_.add(entry); !is_barred(host)) sequence_.push_back({host});
      }
    }
    const int count = ranks.value_or(std::max(1, static_cast<int>(sequence_.size())));
    if (count > std::ssize(sequence_)) {
      throw InputError("cannot place " + count_of(count, "rank") + ": " +
                       (rankfile ? "the rankfile" : "the list of hosts for --map-by seq") + " has " +
                       count_of(std::ssize(sequence_), "line") + " for them");
    }
    std::move(sequence_.begin(), sequence_.begin() + count, std::back_inserter(rules_.pins));
    sequence_.erase(sequence_.begin(), sequence_.begin() + count);
    rules_.demands.push_back({.ranks = count});
  }

  /// Numbers the hosts anew, in the order of their first use.
  void keep_used_hosts(Plan& plan) {
    std::vector<int> new_index(table_.hosts.size(), -1);
    const auto keep = [&](int& host) {
      if (new_index[host] < 0) {
        new_index[host] = static_cast<int>(plan.hosts.size());
        plan.hosts.push_back(table_.hosts[host]);
        rules_.limits.push_back(table_.limits[host]);
      }
      host = new_index[host];
    };
    for (Pin& pin : rules_.pins) keep(pin.host);
    for (Demand& demand : rules_.demands) {
      for (Offer& offer : demand.offers) keep(offer.host);
    }
    plan.rules = std::make_shared<const PlacementRules>(std::move(rules_));
  }

  const Settings& job_;
  const Surroundings& surroundings_;
  PlacementRules rules_;
  std::optional<Allocation> allocation_ = read_allocation(surroundings_);
  HostTable table_{surroundings_, allocation_};
  std::map<int, std::optional<int>> allocated_slots_;
  std::map<std::string, Hostfile> hostfiles_;
  /// The places of a rankfile or of `--map-by seq` that no program has taken yet.
  std::vector<Pin> sequence_;
  int ranks_so_far_ = 0;
  /// Whether a program so far takes as many ranks as fit.
  bool open_ended_ = false;
  bool keeps_spares_ = false;
};

}  // namespace

void choose_hosts(const Settings& job, std::span<const Context> contexts, const Surroundings& surroundings,
                  Plan& plan) {
  HostChooser(job, surroundings).choose(contexts, plan);
}

void choose_listed_hosts(const Settings& job, const Context& context, const Surroundings& surroundings,
                         const std::vector<HostEntry>& listed, Plan& plan) {
  HostChooser(job, surroundings).choose(context, listed, plan);
}

}  // namespace muster::launcher
