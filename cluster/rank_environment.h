#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace muster::cluster {

inline constexpr int kMaxRanks = 1'000'000;

using Variables = std::map<std::string, std::string, std::less<>>;

/// The environment variables of this process.
Variables process_variables();

/// What a launcher tells a rank through its environment. The default is a process that runs alone.
struct RankEnvironment {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_size = 1;
  /// Where rank 0 listens for the others. Every attempt has a port of its own.
  std::string master_address{};
  std::uint16_t master_port = 0;
  /// The number of attempts before this one.
  int restart_count = 0;
  /// The width of the terminal that shows this rank's stderr, or 0 if none does.
  int terminal_columns = 0;

  bool operator==(const RankEnvironment&) const = default;
};

/// The launcher's side of the contract: sets or overwrites every variable that describes a rank.
void write_rank_environment(const RankEnvironment& rank, Variables& variables);

/// The rank's side. Throws InputError if the variables are incomplete or contradict each other, so that a
/// rank never mistakes itself for a world of one.
RankEnvironment read_rank_environment(const Variables& variables);

}  // namespace muster::cluster
