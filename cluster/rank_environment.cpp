#include "cluster/rank_environment.h"

#include <unistd.h>

#include <charconv>
#include <limits>
#include <numeric>
#include <string_view>

#include <muster/error.h>

#include "cluster/host_list.h"

namespace muster::cluster {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();

/// The variables by which one launcher describes a rank. Its errors say how to be rid of them.
class Family {
 public:
  Family(const Variables& variables, std::string_view marks) : variables_(variables), marks_(marks) {}

  std::string required(const std::string& name) const {
    std::string value = value_of(variables_, name);
    if (!value.empty()) return value;
    throw InputError("the environment describes a rank but lacks " + name +
                     "; start the program with `muster -np N PROGRAM`, or unset " + marks_);
  }

  int number(const std::string& name, int lowest, int highest) const {
    const std::string digits = required(name);
    int value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size() || value < lowest || value > highest) {
      throw InputError(name + " is '" + digits + "' but must be a whole number from " +
                       std::to_string(lowest) + " to " + std::to_string(highest));
    }
    return value;
  }

  int count_or_zero(const std::string& name) const {
    return variables_.contains(name) ? number(name, 0, kMaxInt) : 0;
  }

  std::uint16_t master_port() const { return static_cast<std::uint16_t>(number("MASTER_PORT", 1, 65535)); }

 private:
  const Variables& variables_;
  std::string marks_;
};

bool has_agent_store(const Variables& variables) {
  return value_of(variables, "TORCHELASTIC_USE_AGENT_STORE") == "True";
}

bool has_rank_variables(const Variables& variables) {
  return variables.contains("RANK") || variables.contains("WORLD_SIZE") || variables.contains("LOCAL_RANK") ||
         variables.contains("LOCAL_WORLD_SIZE");
}

// N copies that each believe they are alone would train N models into one folder.
void refuse_unknown_launcher(const Variables& variables, const std::string& name, int expected) {
  const std::string value = value_of(variables, name);
  if (value.empty() || value == std::to_string(expected)) return;
  throw InputError(name + " is " + value + ", from a launcher that Muster does not know; start the program " +
                   "with muster, Open MPI's mpirun, srun or torchrun");
}

/// Launchers pass on what they inherit, so this goes by which of them can be inside which.
Launcher innermost_launcher(const Variables& variables) {
  // A batch script has SLURM_PROCID and SLURM_NTASKS, but no step.
  const bool in_step = variables.contains("SLURM_STEP_ID") || variables.contains("SLURM_STEP_NUM_TASKS");
  if (in_step && value_of(variables, "SLURM_TASK_PID") == std::to_string(::getpid())) return Launcher::Srun;
  if (variables.contains("MUSTER_RESTART_COUNT") && !has_agent_store(variables)) {
    // `muster` hides the launchers around it, so one that shows is inside it.
    const std::string pmix = value_of(variables, "PMIX_NAMESPACE");
    if (!pmix.empty() && !pmix.starts_with("muster-") && !pmix.starts_with("slurm.")) return Launcher::Mpirun;
    return in_step ? Launcher::Srun : Launcher::Muster;
  }
  if (variables.contains("TORCHELASTIC_RUN_ID")) return Launcher::Torchrun;
  if (variables.contains("OMPI_COMM_WORLD_RANK") || variables.contains("OMPI_COMM_WORLD_SIZE"))
    return Launcher::Mpirun;
  return in_step ? Launcher::Srun : Launcher::None;
}

RankEnvironment read_rank_variables(const Variables& variables, Launcher launcher) {
  const std::string own_marks = launcher == Launcher::None ? "" : "MUSTER_*, TORCHELASTIC_*, ";
  const Family family(variables, own_marks + "RANK, LOCAL_RANK and WORLD_SIZE");
  RankEnvironment rank{.launcher = launcher};
  rank.world_size = family.number("WORLD_SIZE", 1, kMaxRanks);
  rank.rank = family.number("RANK", 0, rank.world_size - 1);
  if (launcher == Launcher::Torchrun) {
    rank.restart_count = family.count_or_zero("TORCHELASTIC_RESTART_COUNT");
    rank.launcher_serves_store = has_agent_store(variables);
  } else if (launcher == Launcher::Muster) {
    rank.restart_count = family.count_or_zero("MUSTER_RESTART_COUNT");
    rank.terminal_columns = family.count_or_zero("MUSTER_TERMINAL_COLUMNS");
    rank.launcher_serves_pmix = value_of(variables, "PMIX_RANK") == std::to_string(rank.rank);
  }
  const auto counts = [&](const char* name) { return rank.world_size > 1 || variables.contains(name); };
  if (counts("LOCAL_WORLD_SIZE")) rank.local_size = family.number("LOCAL_WORLD_SIZE", 1, rank.world_size);
  if (counts("LOCAL_RANK")) rank.local_rank = family.number("LOCAL_RANK", 0, rank.local_size - 1);
  if (rank.world_size == 1) return rank;

  rank.master_address = family.required("MASTER_ADDR");
  rank.master_port = family.master_port();
  return rank;
}

RankEnvironment read_mpirun(const Variables& variables) {
  const Family family(variables, "OMPI_COMM_WORLD_RANK and OMPI_COMM_WORLD_SIZE");
  RankEnvironment rank{.launcher = Launcher::Mpirun, .launcher_serves_pmix = true};
  rank.world_size = family.number("OMPI_COMM_WORLD_SIZE", 1, kMaxRanks);
  rank.rank = family.number("OMPI_COMM_WORLD_RANK", 0, rank.world_size - 1);
  rank.local_size = family.number("OMPI_COMM_WORLD_LOCAL_SIZE", 1, rank.world_size);
  rank.local_rank = family.number("OMPI_COMM_WORLD_LOCAL_RANK", 0, rank.local_size - 1);
  // Version 4 names a job by a hash of 16 bits, but draws a random key for it too.
  rank.job = family.required("PMIX_NAMESPACE");
  if (!variables.contains("PRTE_LAUNCHED"))
    rank.job += "." + value_of(variables, "OMPI_MCA_orte_precondition_transports");
  return rank;
}

// SLURM_NTASKS and its kin may describe the whole allocation; only those of the step are read.
RankEnvironment read_srun(const Variables& variables) {
  const Family family(variables, "SLURM_STEP_ID and SLURM_STEP_NUM_TASKS");
  RankEnvironment rank{.launcher = Launcher::Srun};
  rank.world_size = family.number("SLURM_STEP_NUM_TASKS", 1, kMaxRanks);
  rank.rank = family.number("SLURM_PROCID", 0, rank.world_size - 1);
  rank.restart_count = family.count_or_zero("SLURM_RESTART_COUNT");
  rank.launcher_serves_pmix = value_of(variables, "PMIX_NAMESPACE").starts_with("slurm.");
  // The tasks may be the daemons of another launcher, such as MPICH's.
  refuse_unknown_launcher(variables, "PMI_SIZE", rank.world_size);
  if (rank.world_size == 1) return rank;

  rank.job = "slurm." + family.required("SLURM_JOB_ID") + "." + family.required("SLURM_STEP_ID");
  rank.hosts_of_rank0 = expand_host_list(family.required("SLURM_STEP_NODELIST"));
  const std::vector<int> tasks = expand_counts(family.required("SLURM_STEP_TASKS_PER_NODE"));
  if (tasks.size() != rank.hosts_of_rank0.size() ||
      std::reduce(tasks.begin(), tasks.end(), std::int64_t{0}) != rank.world_size) {
    throw InputError(
        "SLURM_STEP_TASKS_PER_NODE does not agree with SLURM_STEP_NODELIST and SLURM_STEP_NUM_TASKS");
  }
  rank.local_size = tasks[family.number("SLURM_NODEID", 0, static_cast<int>(tasks.size()) - 1)];
  rank.local_rank = family.number("SLURM_LOCALID", 0, rank.local_size - 1);
  // Slurm sorts the list, so with tasks in an order of the user's, rank 0 may be anywhere in it.
  if (value_of(variables, "SLURM_DISTRIBUTION") != "arbitrary") rank.hosts_of_rank0.resize(1);
  return rank;
}

/// Weighs RANK and its kin against what mpirun or srun says of its `task`. They may have been inherited, or
/// set to say where to meet, or set by the task for several processes that it has started.
RankEnvironment with_users_variables(RankEnvironment task, const Variables& variables) {
  if (variables.contains("TORCHELASTIC_RUN_ID")) return task;  // they are those of an outer launcher
  const auto world_size_is = [&](std::int64_t size) {
    return value_of(variables, "WORLD_SIZE") == std::to_string(size);
  };
  const bool repeated =
      world_size_is(task.world_size) || (task.world_size > 1 && !variables.contains("WORLD_SIZE"));
  if (has_rank_variables(variables) && !repeated) {
    const std::int64_t in_each_task = Family(variables, "LOCAL_WORLD_SIZE").count_or_zero("LOCAL_WORLD_SIZE");
    const bool set_by_task = task.world_size == 1 || world_size_is(task.world_size * in_each_task);
    return set_by_task ? read_rank_variables(variables, Launcher::None) : task;
  }
  task.master_address = value_of(variables, "MASTER_ADDR");
  if (!value_of(variables, "MASTER_PORT").empty())
    task.master_port = Family(variables, "MASTER_PORT").master_port();
  return task;
}

RankEnvironment read_innermost(const Variables& variables) {
  const Launcher launcher = innermost_launcher(variables);
  if (launcher == Launcher::Mpirun) return with_users_variables(read_mpirun(variables), variables);
  if (launcher == Launcher::Srun) return with_users_variables(read_srun(variables), variables);
  if (launcher == Launcher::None && !has_rank_variables(variables)) return {};
  return read_rank_variables(variables, launcher);
}

/// Throws if a process that `launcher` calls a world of one shows signs of being one of several.
void check_alone(const Variables& variables, Launcher launcher) {
  refuse_unknown_launcher(variables, "PMI_SIZE", 1);
  if (launcher == Launcher::None) refuse_unknown_launcher(variables, "PMIX_RANK", 0);
  const auto refuse_unless = [&](const std::string& name, std::string_view expected) {
    const std::string value = value_of(variables, name);
    if (value.empty() || value == expected) return;
    throw InputError(name + " is " + value +
                     ", but the other variables describe a world of one; pass on all " +
                     "of one launcher's variables, or unset " + name);
  };
  if (launcher == Launcher::None) refuse_unless("SLURM_PROCID", "0");
  if (launcher == Launcher::Torchrun) refuse_unless("OMPI_COMM_WORLD_SIZE", "1");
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

std::string value_of(const Variables& variables, std::string_view name) {
  const auto found = variables.find(name);
  return found != variables.end() ? found->second : "";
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
  const RankEnvironment rank = read_innermost(variables);
  if (rank.world_size == 1) check_alone(variables, rank.launcher);
  return rank;
}

}  // namespace muster::cluster
