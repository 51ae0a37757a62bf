#include "launcher/plan/rankfile.h"

#include <map>

#include <muster/error.h>

#include "cluster/host_list.h"
#include "cluster/spelling.h"
#include "launcher/plan/text.h"

namespace muster::launcher {
namespace {

constexpr int kMaxIndex = 8191;

/// `*`, `2` or `2-5`.
CoreRange parse_range(std::optional<int> socket, std::string_view text) {
  if (text == "*") return {.socket = socket};
  const std::size_t dash = text.find('-');
  const int first = whole_number("a core", text.substr(0, dash), 0, kMaxIndex);
  if (dash == std::string_view::npos) return {socket, first, first};
  return {socket, first, whole_number("the end of a range", text.substr(dash + 1), first, kMaxIndex)};
}

/// `0-2,5`, or `1:0-2,5` within a socket. Semicolons join such lists.
std::vector<CoreRange> parse_cores(std::string_view text) {
  std::vector<CoreRange> ranges;
  for (const std::string_view list : split(text, ";")) {
    std::optional<int> socket;
    for (std::string_view item : split(list, ",")) {
      if (const std::size_t colon = item.find(':'); colon != std::string_view::npos) {
        socket = whole_number("a socket", item.substr(0, colon), 0, kMaxIndex);
        item.remove_prefix(colon + 1);
      }
      ranges.push_back(parse_range(socket, item));
    }
  }
  if (ranges.empty()) throw InputError("slot= names no core");
  return ranges;
}

RankfileEntry parse_place(std::string_view host) {
  if (!host.starts_with("+n")) return {.host = parse_host(host)};
  return {.relative_host = whole_number("X in +nX", host.substr(2), 0, cluster::kMaxHosts - 1)};
}

}  // namespace

std::vector<RankfileEntry> parse_rankfile(std::string_view path, std::string_view text) {
  std::map<int, RankfileEntry> by_rank;
  for_each_line(path, text, [&](std::string_view line) {
    const std::vector<std::string_view> tokens = tokens_of(line);
    if (tokens.empty()) return;
    const bool has_cores =
        tokens.size() == 7 && (tokens[4] == "slot" || tokens[4] == "slots") && tokens[5] == "=";
    if ((tokens.size() != 4 && !has_cores) || tokens[0] != "rank" || tokens[2] != "=") {
      throw InputError("expected `rank N=HOST slot=CORES`");
    }
    const int rank = whole_number("the rank", tokens[1], 0, cluster::kMaxRanks - 1);
    RankfileEntry entry = parse_place(tokens[3]);
    if (has_cores) entry.cores = parse_cores(tokens[6]);
    if (!by_rank.emplace(rank, std::move(entry)).second) {
      throw InputError("rank " + std::to_string(rank) + " is on an earlier line too");
    }
  });
  std::vector<RankfileEntry> entries;
  for (auto& [rank, entry] : by_rank) {
    if (rank == std::ssize(entries)) entries.push_back(std::move(entry));
  }
  if (entries.empty() || entries.size() < by_rank.size()) {
    throw InputError(in_quotes(path) + " has no line for rank " + std::to_string(entries.size()));
  }
  return entries;
}

}  // namespace muster::launcher
