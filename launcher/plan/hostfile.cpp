#include "launcher/plan/hostfile.h"

#include <algorithm>
#include <unordered_set>

#include <muster/error.h>

#include "cluster/host_list.h"
#include "cluster/rank_environment.h"
#include "cluster/spelling.h"
#include "launcher/plan/text.h"

namespace muster::launcher {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

/// Lets through nothing that could be taken for a flag or for shell code.
std::string checked_name(std::string_view text, const std::string& kind, std::string_view punctuation) {
  const auto allowed = [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           punctuation.find(c) != kNone;
  };
  if (text.empty() || text.size() > cluster::kMaxHostNameLength || text.starts_with('-') ||
      !std::ranges::all_of(text, allowed)) {
    throw InputError(in_quotes(text) + " is not a " + kind + " name, which has up to " +
                     std::to_string(cluster::kMaxHostNameLength) + " letters, digits and " +
                     in_quotes(punctuation) + ", and no '-' in front");
  }
  return std::string(text);
}

std::string user_name(std::string_view text) { return checked_name(text, "user", "._-@"); }

bool is_ipv6_address(std::string_view text) {
  const std::string_view address = text.substr(0, text.find('%'));
  return address.find_first_not_of("0123456789abcdefABCDEF:.") == kNone &&
         (address.find("::") != kNone || std::ranges::count(address, ':') == 7);
}

void set_once(std::optional<int>& count, std::string_view key, std::string_view value) {
  if (count) throw InputError(std::string(key) + " is given twice");
  count = whole_number(key, value, 0, cluster::kMaxRanks);
}

void set_key(HostEntry& host, const std::string& key, std::string_view value) {
  if (key == "slots" || key == "cpu" || key == "count") {
    set_once(host.slots, "slots", value);
  } else if (key == "max_slots" || key == "max-slots" || key == "slots_max" || key == "slots-max") {
    set_once(host.max_slots, "max_slots", value);
  } else if (key == "port") {
    host.port = static_cast<std::uint16_t>(whole_number(key, value, 1, 65535));
  } else if (key == "username" || key == "user") {
    host.user = user_name(value);
  } else {
    throw InputError("unknown key " + in_quotes(key) + "; the keys are slots, max_slots, port and username");
  }
}

HostEntry parse_line(const std::vector<std::string_view>& tokens) {
  HostEntry host = parse_host(tokens.front());
  for (std::size_t i = 1; i < tokens.size(); i += 3) {
    if (i + 2 >= tokens.size() || tokens[i + 1] != "=") {
      throw InputError("expected KEY=VALUE, such as slots=4, at " + in_quotes(tokens[i]));
    }
    set_key(host, lower_case(tokens[i]), tokens[i + 2]);
  }
  if (!host.slots) host.slots = host.max_slots;
  if (host.max_slots && *host.max_slots < *host.slots) throw InputError("max_slots is less than slots");
  return host;
}

}  // namespace

HostEntry parse_host(std::string_view text) {
  HostEntry host;
  if (const std::size_t at = text.rfind('@'); at != kNone) {
    host.user = user_name(text.substr(0, at));
    text.remove_prefix(at + 1);
  }
  std::string_view name = is_ipv6_address(text) ? text : text.substr(0, text.find(':'));
  std::string_view rest = text.substr(name.size());
  if (const std::size_t end = text.find(']'); text.starts_with('[') && end != kNone) {
    name = text.substr(1, end - 1);
    rest = text.substr(end + 1);
  }
  host.name = checked_name(name, "host", is_ipv6_address(name) ? "._-:%" : "._-");
  if (!rest.empty()) {
    if (!rest.starts_with(':')) throw InputError("expected :SLOTS at " + in_quotes(rest));
    host.slots = whole_number("the slot count of " + host.name, rest.substr(1), 0, cluster::kMaxRanks);
  }
  return host;
}

std::vector<HostEntry> parse_host_flag(std::string_view list) {
  std::vector<HostEntry> hosts;
  for (const std::string_view item : split(list, ",")) {
    const bool open = item.ends_with(":*") || item.ends_with(":auto");
    hosts.push_back(parse_host(open ? item.substr(0, item.rfind(':')) : item));
    if (!open && !hosts.back().slots) hosts.back().slots = 1;
  }
  if (hosts.empty()) throw InputError("--host names no host");
  return hosts;
}

std::vector<HostEntry> parse_hosts(std::string_view path, std::string_view text) {
  std::vector<HostEntry> hosts;
  std::unordered_set<std::string> seen;
  for_each_line(path, text, [&](std::string_view line) {
    const std::vector<std::string_view> tokens = tokens_of(line);
    if (tokens.empty()) return;
    if (hosts.size() == cluster::kMaxRanks) {
      throw InputError("the limit is " + count_of(cluster::kMaxRanks, "line"));
    }
    const HostEntry& host = hosts.emplace_back(parse_line(tokens));
    if (!seen.insert(host.name + " " + std::to_string(host.port)).second && host.slots) {
      throw InputError(host.name + " is on an earlier line too; give its slots once");
    }
  });
  return hosts;
}

std::vector<HostEntry> parse_hostfile(std::string_view path, std::string_view text) {
  std::vector<HostEntry> hosts = parse_hosts(path, text);
  if (hosts.empty()) throw InputError(in_quotes(path) + " names no host");
  return hosts;
}

}  // namespace muster::launcher
