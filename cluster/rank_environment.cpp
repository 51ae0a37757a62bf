#include "cluster/rank_environment.h"

#include <unistd.h>

#include <charconv>
#include <limits>
#include <string_view>

#include <muster/error.h>

namespace muster::cluster {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();

const std::string& required(const Variables& variables, const std::string& name) {
  const auto found = variables.find(name);
  if (found == variables.end() || found->second.empty()) {
    throw InputError("the environment describes a rank but lacks " + name +
                     "; start the program with `muster -np N PROGRAM`, or unset RANK and WORLD_SIZE");
  }
  return found->second;
}

int number(const Variables& variables, const std::string& name, int lowest, int highest) {
  const std::string& text = required(variables, name);
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < lowest || value > highest) {
    throw InputError(name + " is '" + text + "' but must be a whole number from " + std::to_string(lowest) +
                     " to " + std::to_string(highest));
  }
  return value;
}

int number_or_zero(const Variables& variables, const std::string& name) {
  return variables.contains(name) ? number(variables, name, 0, kMaxInt) : 0;
}

// N copies that each believe they are alone would train N models into one folder.
void refuse_other_launchers(const Variables& variables) {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const auto found = variables.find(name);
    if (found != variables.end() && found->second != "1") {
      throw InputError(std::string(name) + " is " + found->second +
                       " but RANK and WORLD_SIZE are not set; start the program with `muster -np N PROGRAM`");
    }
  }
}

}  // namespace

Variables process_variables() {
  Variables variables;
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos) variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

void write_rank_environment(const RankEnvironment& rank, Variables& variables) {
  variables["RANK"] = std::to_string(rank.rank);
  variables["WORLD_SIZE"] = std::to_string(rank.world_size);
  variables["LOCAL_RANK"] = std::to_string(rank.local_rank);
  variables["LOCAL_WORLD_SIZE"] = std::to_string(rank.local_size);
  variables["MASTER_ADDR"] = rank.master_address;
  variables["MASTER_PORT"] = std::to_string(rank.master_port);
  variables["MUSTER_RESTART_COUNT"] = std::to_string(rank.restart_count);
  variables["MUSTER_TERMINAL_COLUMNS"] = std::to_string(rank.terminal_columns);
}

RankEnvironment read_rank_environment(const Variables& variables) {
  RankEnvironment rank;
  if (!variables.contains("RANK") && !variables.contains("WORLD_SIZE")) {
    refuse_other_launchers(variables);
    return rank;
  }
  rank.world_size = number(variables, "WORLD_SIZE", 1, kMaxRanks);
  rank.rank = number(variables, "RANK", 0, rank.world_size - 1);
  rank.restart_count = number_or_zero(variables, "MUSTER_RESTART_COUNT");
  rank.terminal_columns = number_or_zero(variables, "MUSTER_TERMINAL_COLUMNS");
  if (rank.world_size == 1) return rank;

  rank.local_size = number(variables, "LOCAL_WORLD_SIZE", 1, rank.world_size);
  rank.local_rank = number(variables, "LOCAL_RANK", 0, rank.local_size - 1);
  rank.master_address = required(variables, "MASTER_ADDR");
  rank.master_port = static_cast<std::uint16_t>(number(variables, "MASTER_PORT", 1, 65535));
  return rank;
}

}  // namespace muster::cluster
