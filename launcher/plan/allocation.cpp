#include "launcher/plan/allocation.h"

#include <muster/error.h>

#include "cluster/host_list.h"
#include "cluster/spelling.h"
#include "launcher/plan/text.h"

namespace muster::launcher {
namespace {

/// Empty if it is not set.
std::string value_of(const cluster::Variables& environment, std::string_view name) {
  const auto found = environment.find(name);
  return found == environment.end() ? "" : found->second;
}

/// Puts the variable in front of any complaint about its value.
template <class Parse>
auto parse_variable(const cluster::Variables& environment, const std::string& name, Parse parse) {
  const std::string value = value_of(environment, name);
  try {
    return parse(value);
  } catch (const InputError& error) {
    throw InputError(name + " is " + in_quotes(value) + ": " + error.what());
  }
}

Allocation read_slurm(const cluster::Variables& environment) {
  const auto is_set = [&](std::string_view name) { return !value_of(environment, name).empty(); };
  // In `srun muster ...`, the one task is `muster` itself.
  const bool counts_ranks = (is_set("SLURM_NTASKS") || is_set("SLURM_NTASKS_PER_NODE")) &&
                            value_of(environment, "SLURM_STEP_NUM_TASKS") != "1";
  Allocation allocation{
      .system = "Slurm", .gpus_first = !counts_ranks, .own_node = value_of(environment, "SLURMD_NODENAME")};
  parse_variable(environment, "SLURM_JOB_NODELIST", [&](std::string_view list) {
    for (const std::string& name : cluster::expand_host_list(list))
      allocation.hosts.push_back(parse_host(name));
    if (allocation.hosts.empty()) throw InputError("it names no host");
  });
  // Within a step, the first of these describes the step, which may have fewer nodes than the job.
  for (const std::string name : {"SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"}) {
    if (!is_set(name)) continue;
    const std::vector<int> counts = parse_variable(environment, name, cluster::expand_counts);
    if (counts.size() != allocation.hosts.size()) {
      allocation.gpus_first = true;
      continue;
    }
    for (std::size_t i = 0; i < counts.size(); ++i) allocation.hosts[i].slots = counts[i];
    break;
  }
  return allocation;
}

/// The file has a line for each slot.
Allocation read_pbs(const std::string& path, const Surroundings& surroundings) {
  Allocation allocation{.system = "PBS", .hosts = parse_hostfile(path, surroundings.read_file(path))};
  for (HostEntry& host : allocation.hosts) host.slots = host.slots.value_or(1);
  return allocation;
}

/// `a 4 b 2`.
Allocation parse_lsf(std::string_view list) {
  const std::vector<std::string_view> words = split(list);
  if (words.empty() || words.size() % 2 != 0) throw InputError("expected pairs of a host and its slots");
  Allocation allocation{.system = "LSF"};
  for (std::size_t i = 0; i < words.size(); i += 2) {
    allocation.hosts.push_back(parse_host(words[i]));
    allocation.hosts.back().slots = whole_number("a slot count", words[i + 1], 0, cluster::kMaxRanks);
  }
  return allocation;
}

}  // namespace

std::optional<Allocation> read_allocation(const Surroundings& surroundings) {
  const cluster::Variables& environment = surroundings.environment;
  if (!value_of(environment, "SLURM_JOB_ID").empty() &&
      !value_of(environment, "SLURM_JOB_NODELIST").empty()) {
    return read_slurm(environment);
  }
  if (const std::string path = value_of(environment, "PBS_NODEFILE"); !path.empty()) {
    return read_pbs(path, surroundings);
  }
  if (!value_of(environment, "LSB_MCPU_HOSTS").empty()) {
    return parse_variable(environment, "LSB_MCPU_HOSTS", parse_lsf);
  }
  return std::nullopt;
}

void refuse_copies_by_srun(const cluster::Variables& environment) {
  const int tasks = to_number(value_of(environment, "SLURM_STEP_NUM_TASKS")).value_or(1);
  const bool first = to_number(value_of(environment, "SLURM_PROCID")).value_or(0) == 0;
  // Of the tasks of `srun --pty`, only the first has the terminal at which the user types.
  if (tasks <= 1 || (first && environment.contains("SLURM_PTY_PORT"))) return;
  if (!first) throw InputError("");
  throw InputError("srun has started " + std::to_string(tasks) +
                   " copies of muster, and each would run the whole job; leave out srun, and run "
                   "`muster PROGRAM` in an sbatch script or `salloc FLAGS muster PROGRAM`");
}

}  // namespace muster::launcher
