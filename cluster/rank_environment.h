#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace muster::cluster {

inline constexpr int kMaxRanks = 1'000'000;

using Variables = std::map<std::string, std::string, std::less<>>;

/// The environment variables of this process.
Variables process_variables();

/// Empty if the variable is not set.
std::string value_of(const Variables& variables, std::string_view name);

/// With None, the process runs alone, or RANK and the variables that go with it were set by other means.
enum class Launcher { None, Muster, Torchrun, Mpirun, Srun };

/// What a launcher tells a rank through its environment. The default is a process that runs alone.
struct RankEnvironment {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_size = 1;
  /// Where the ranks meet. mpirun and srun give neither, so there they are empty unless the user has set
  /// them.
  std::string master_address{};
  std::uint16_t master_port = 0;
  /// The number of attempts before this one.
  int restart_count = 0;
  /// The width of the terminal that shows this rank's stderr, or 0 if none does.
  int terminal_columns = 0;

  Launcher launcher = Launcher::None;
  /// Whether the launcher, and not rank 0, listens at the master address.
  bool launcher_serves_store = false;
  /// Whether the launcher describes this world through PMIx too, as MPI needs it to.
  bool launcher_serves_pmix = false;
  /// Under mpirun and srun: a name that all ranks have, and no other job.
  std::string job{};
  /// Under srun: the host of rank 0, or several of which it is one.
  std::vector<std::string> hosts_of_rank0{};

  bool operator==(const RankEnvironment&) const = default;
};

/// The launcher's side of the contract: sets or overwrites every variable that describes a rank.
void write_rank_environment(const RankEnvironment& rank, Variables& variables);

/// The rank's side, under any launcher. Where one runs inside another, all values come from the innermost.
/// Throws InputError if the variables are incomplete or contradict each other, so that a rank never mistakes
/// itself for a world of one.
RankEnvironment read_rank_environment(const Variables& variables);

}  // namespace muster::cluster
