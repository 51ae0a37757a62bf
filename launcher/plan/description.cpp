#include <algorithm>
#include <numeric>

#include <nlohmann/json.hpp>

#include "launcher/plan/elastic.h"
#include "launcher/plan/placement.h"
#include "launcher/plan/rules.h"
#include "launcher/plan/text.h"

namespace muster::launcher {
namespace {

using Json = nlohmann::ordered_json;

/// Rising numbers, as `0-3,8`.
std::string as_ranges(const std::vector<int>& numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += (first == 0 ? "" : ",") + std::to_string(numbers[first]);
    if (last > first) text += "-" + std::to_string(numbers[last]);
  }
  return text;
}

const char* name_of(Host::Route route) {
  if (route == Host::Route::Local) return "local";
  return route == Host::Route::Ssh ? "ssh" : "slurm";
}

struct Seat {
  const Host* host;
  int local_rank;
  const Placement::Rank* rank;
};

std::vector<Seat> in_rank_order(const Plan& plan, const Placement& placement) {
  std::vector<Seat> seats;
  for (std::size_t host = 0; host < placement.by_host.size(); ++host) {
    int local_rank = 0;
    for (const Placement::Rank& rank : placement.by_host[host]) {
      seats.push_back({&plan.hosts[host], local_rank++, &rank});
    }
  }
  std::ranges::sort(seats, {}, [](const Seat& seat) { return seat.rank->number; });
  return seats;
}

bool rests_on_remote_hardware(const Plan& plan, const Placement& placement, bool shows_bindings) {
  const auto is_remote = [&](int host) { return plan.hosts[host].route != Host::Route::Local; };
  const Directives& directives = plan.rules->directives;
  const bool per_object = directives.mapping == Directives::Mapping::PerObject;
  for (const Demand& demand : plan.rules->demands) {
    for (const Offer& offer : demand.offers) {
      const bool counted =
          !offer.slots || offer.gpus_first || (per_object && directives.object != Object::Host);
      if (counted && is_remote(offer.host)) return true;
    }
  }
  for (int host = 0; shows_bindings && host < std::ssize(placement.by_host); ++host) {
    if (is_remote(host) && !placement.by_host[host].empty()) return true;
  }
  return false;
}

/// One record to a line, so that a million ranks need no tree in memory.
std::string as_json(const Plan& plan, const Placement& placement, const std::vector<std::string>& notices) {
  std::string text = "{";
  const auto add_list = [&](const std::string& key, const auto& items, const auto& to_json) {
    text += (text.size() > 1 ? ",\n  \"" : "\n  \"") + key + "\": [";
    const char* separator = "\n    ";
    for (const auto& item : items) {
      text += std::exchange(separator, ",\n    ");
      text += Json(to_json(item)).dump(-1, ' ', false, Json::error_handler_t::replace);
    }
    text += items.empty() ? "]" : "\n  ]";
  };
  add_list("programs", plan.programs, [](const Program& program) {
    return Json{{"command", program.command}, {"directory", program.directory}};
  });
  add_list("hosts", plan.hosts, [](const Host& host) {
    Json record{{"name", host.name}, {"route", name_of(host.route)}};
    if (!host.user.empty()) record["user"] = host.user;
    if (host.port != 0) record["port"] = host.port;
    return record;
  });
  add_list("ranks", in_rank_order(plan, placement), [](const Seat& seat) {
    return Json{{"rank", seat.rank->number},     {"host", seat.host->name}, {"local_rank", seat.local_rank},
                {"program", seat.rank->program}, {"cpus", seat.rank->cpus}, {"threads", seat.rank->threads}};
  });
  add_list("notices", notices, std::identity());
  return text + "\n}\n";
}

}  // namespace

std::string describe_map(const Plan& plan, const Placement& placement) {
  std::string text;
  for (std::size_t host = 0; host < placement.by_host.size(); ++host) {
    const std::vector<Placement::Rank>& ranks = placement.by_host[host];
    for (auto next = ranks.begin(); next != ranks.end();) {
      const int program = next->program;
      std::vector<int> numbers;
      for (; next != ranks.end() && next->program == program; ++next) numbers.push_back(next->number);
      text += plan.hosts[host].name + " (" + name_of(plan.hosts[host].route) +
              "): " + (numbers.size() == 1 ? "rank " : "ranks ") + as_ranges(numbers) + " of " +
              plan.programs[program].command.front() + "\n";
    }
  }
  return text;
}

std::string describe_bindings(const Plan& plan, const Placement& placement) {
  std::string text;
  for (const auto& [host, local_rank, rank] : in_rank_order(plan, placement)) {
    text += "rank " + std::to_string(rank->number) + " on " + host->name;
    if (rank->cpus.empty()) {
      text += " is not bound\n";
    } else {
      text += (rank->cpus.size() == 1 ? " is bound to CPU " : " is bound to CPUs ") + as_ranges(rank->cpus) +
              "\n";
    }
  }
  return text;
}

std::string dry_run(const Plan& plan, const cluster::Hardware& local) {
  const std::vector hardware(plan.hosts.size(), local);
  std::vector<std::size_t> hosts(plan.hosts.size());
  std::iota(hosts.begin(), hosts.end(), 0);
  const Placement placement = plan.policy.min_ranks ? place_on(plan, hardware, hosts) : place(plan, hardware);
  const bool json = plan.request == Plan::Request::DryRunAsJson;
  std::vector<std::string> notices = plan.notices;
  notices.insert(notices.end(), placement.notices.begin(), placement.notices.end());
  if (rests_on_remote_hardware(plan, placement, json || plan.report_bindings)) {
    notices.push_back("no other host was asked; each is taken to have this one's " +
                      count_of(std::ssize(local.cores), "core") + " and " +
                      count_of(std::ssize(local.gpus), "GPU"));
  }
  if (json) return as_json(plan, placement, notices);

  std::string text = describe_map(plan, placement);
  if (plan.report_bindings) text += describe_bindings(plan, placement);
  if (plan.streams.quiet) return text;
  for (const std::string& notice : notices) text += "note: " + notice + "\n";
  return text;
}

}  // namespace muster::launcher
