#include "launcher/plan/directives.h"

#include <muster/error.h>

#include "launcher/plan/placement.h"
#include "launcher/plan/text.h"

namespace muster::launcher {
namespace {

using Mapping = Directives::Mapping;
using Ranking = Directives::Ranking;
using Excess = Directives::Excess;

constexpr int kMaxCoresPerRank = 8192;

/// A policy such as `ppr:2:socket:PE=4`, read from left to right in any case.
class PolicyWords {
 public:
  explicit PolicyWords(const Setting& setting) {
    for (const std::string_view word : split(setting.value, ":,")) words_.push_back(lower_case(word));
  }
  bool done() const { return next_ == words_.size(); }
  /// Empty at the end.
  std::string take() { return done() ? "" : words_[next_++]; }
  bool skip(std::string_view word) { return !done() && words_[next_] == word && !take().empty(); }
  std::optional<Object> take_object();

 private:
  std::vector<std::string> words_;
  std::size_t next_ = 0;
};

std::optional<Object> PolicyWords::take_object() {
  if (skip("node")) return Object::Host;
  if (skip("socket") || skip("package")) return Object::Socket;
  if (skip("numa")) return Object::Numa;
  if (skip("core")) return Object::Core;
  if (skip("hwthread")) return Object::Thread;
  return std::nullopt;
}

void map_per_object(int ranks, Object object, Directives& directives) {
  directives.mapping = Mapping::PerObject;
  directives.ranks_per_object = ranks;
  directives.object = object;
}

void read_modifier(const Setting& setting, const std::string& word, Directives& directives) {
  if (word.starts_with("pe=")) {
    directives.cores_per_rank = whole_number("PE in " + setting.origin, word.substr(3), 1, kMaxCoresPerRank);
  } else if (word == "oversubscribe") {
    directives.oversubscription = Excess::Allowed;
  } else if (word == "nooversubscribe") {
    directives.oversubscription = Excess::Refused;
  } else if (word == "nolocal") {
    directives.no_local = true;
  } else if (word == "hwtcpus") {
    directives.threads_as_cores = true;
  } else {
    setting.refuse(
        "be slot, node, core, hwthread, socket, numa, seq or ppr:N:OBJECT, with any of :PE=N, "
        ":OVERSUBSCRIBE, :NOOVERSUBSCRIBE, :NOLOCAL and :HWTCPUS");
  }
}

void read_map_by(const Setting& setting, Directives& directives) {
  PolicyWords policy(setting);
  if (policy.skip("seq")) {
    directives.mapping = Mapping::Sequence;
  } else if (policy.skip("ppr")) {
    const int ranks = whole_number("N in ppr:N:OBJECT", policy.take(), 1, kMaxRanksPerHost);
    const std::optional<Object> object = policy.take_object();
    if (!object) setting.refuse("have node, socket, numa, core or hwthread after ppr:N");
    map_per_object(ranks, *object, directives);
  } else if (policy.skip("node")) {
    directives.mapping = Mapping::Spread;
    directives.ranking = Ranking::Host;
  } else if (!policy.skip("slot")) {
    directives.object = policy.take_object().value_or(Object::Host);
  }
  while (!policy.done()) read_modifier(setting, policy.take(), directives);
}

/// The flags that are short for `--map-by ppr:...`.
void read_ranks_per_object(const Settings& settings, Directives& directives) {
  const Setting* chosen = directives.mapping == Mapping::PerObject || directives.mapping == Mapping::Sequence
                              ? settings.last("map-by")
                              : nullptr;
  const auto choose = [&](std::string_view name) {
    const Setting* setting = settings.last(name);
    if (setting && chosen) {
      throw InputError(setting->origin + " and " + chosen->origin + " both say where ranks go; give one");
    }
    if (setting) chosen = setting;
    return setting != nullptr;
  };
  const auto count = [&] { return chosen->number(1, kMaxRanksPerHost); };
  if (choose("pernode")) map_per_object(1, Object::Host, directives);
  if (choose("npernode")) map_per_object(count(), Object::Host, directives);
  if (choose("ppn")) map_per_object(count(), Object::Host, directives);
  if (choose("npersocket")) map_per_object(count(), Object::Socket, directives);
  if (choose("per-gpu")) map_per_object(1, Object::Gpu, directives);
  if (choose("rankfile")) directives.mapping = Mapping::Sequence;
  directives.ignore_slots = settings.has("ppn") || settings.has("per-gpu");
}

Ranking read_rank_by(const Setting& setting) {
  PolicyWords policy(setting);
  std::optional<Ranking> ranking;
  if (policy.skip("slot")) {
    ranking = Ranking::Slot;
  } else if (policy.skip("node")) {
    ranking = Ranking::Host;
  } else if (policy.skip("core") || policy.skip("hwthread") || policy.skip("fill")) {
    ranking = Ranking::Core;
  } else if (policy.take_object()) {
    ranking = Ranking::Object;
  }
  if (!ranking || !policy.done()) setting.refuse("be slot, node, core, fill, socket or numa");
  return *ranking;
}

void read_bind_to(const Setting& setting, Directives& directives) {
  PolicyWords policy(setting);
  const std::optional<Object> object = policy.skip("none") ? Object::Host : policy.take_object();
  while (!policy.done()) {
    if (policy.skip("overload-allowed") || policy.skip("overload")) {
      directives.overload = true;
    } else if (!policy.skip("if-supported")) {
      break;
    }
  }
  if (!object || !policy.done()) {
    setting.refuse("be none, hwthread, core, socket or numa, with or without :overload-allowed");
  }
  directives.binding = *object;
}

void read_default_slots(const Setting& setting, Directives& directives) {
  const std::string value = lower_case(setting.value);
  if (value == "cores") directives.slot_object = Object::Core;
  if (value == "hwthreads") directives.slot_object = Object::Thread;
  if (value == "sockets" || value == "packages") directives.slot_object = Object::Socket;
  if (value == "numas") directives.slot_object = Object::Numa;
  if (directives.slot_object) return;
  if (!to_number(value)) setting.refuse("be a number, cores, hwthreads, sockets or numas");
  directives.default_slots = setting.number(1, cluster::kMaxRanks);
}

}  // namespace

Directives read_directives(const Settings& settings) {
  Directives directives{.threads_as_cores = settings.has("use-hwthread-cpus"),
                        .no_local = settings.has("nolocal")};
  if (settings.has("oversubscribe")) directives.oversubscription = Excess::Allowed;
  if (settings.has("nooversubscribe")) directives.oversubscription = Excess::Refused;
  if (const Setting* cores = settings.last("cpus-per-proc")) {
    directives.cores_per_rank = cores->number(1, kMaxCoresPerRank);
  }
  if (settings.has("bynode") || settings.has("byslot")) {
    read_map_by({"map-by", settings.has("bynode") ? "node" : "slot", ""}, directives);
  } else if (const Setting* map_by = settings.last("map-by")) {
    read_map_by(*map_by, directives);
  }
  read_ranks_per_object(settings, directives);
  if (const Setting* rank_by = settings.last("rank-by")) directives.ranking = read_rank_by(*rank_by);

  if (settings.has("npersocket")) directives.binding = Object::Socket;
  if (const Setting* bind_to = settings.last("bind-to")) read_bind_to(*bind_to, directives);
  if (directives.cores_per_rank && directives.binding != Object::Host &&
      directives.binding != Object::Thread) {
    directives.binding = Object::Core;
  }
  directives.overload |= directives.oversubscription == Excess::Allowed;
  if (const Setting* slots = settings.last("default-slots")) read_default_slots(*slots, directives);
  return directives;
}

}  // namespace muster::launcher
