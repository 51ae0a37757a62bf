#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/plan/plan.h"

/// How to ask Slurm for one agent on each node that has all that the job has there. It makes no system call.
namespace muster::launcher {

/// srun takes defaults from variables that describe the job's tasks. An agent stands for all tasks of its
/// node, so srun gets only those that lead it to the job.
cluster::Variables variables_for_srun(cluster::Variables variables);

/// A step also inherits the job's request for GPUs. If that was by task or in total, one task a node would
/// get too few, so the step must name its own; then this is the command that lists them. Otherwise it is
/// empty.
std::vector<std::string> gpu_query(const cluster::Variables& variables);

using GpusByNode = std::map<std::string, int>;

/// Reads the output of that command. Throws InputError.
GpusByNode parse_gpus(std::string_view output);

/// The nodes on which a line of srun's stderr says that tasks have failed.
std::vector<std::string> nodes_of_failed_tasks(std::string_view line);

/// Whether a line of it says that srun could not reach a node. It then kills its tasks on all others.
bool tells_of_failed_launch(std::string_view line);

/// Whether its words say that it started nothing, as it does if one of its nodes is no longer the job's.
bool tells_of_unavailable_node(std::string_view words);

/// Groups nodes that may share an srun. A node that is dead at the start takes the others of its srun with
/// it, so those that are `retried` stay apart, as far as the number of sruns allows.
std::vector<std::vector<std::string>> share_out(const std::vector<std::string>& fresh,
                                                const std::vector<std::string>& retried);

struct SrunStep {
  std::vector<std::string> nodes;
  /// All but the program.
  std::vector<std::string> command;
};

/// One step, and one more for each node that has more `gpus` than others: Slurm has no way to ask for those
/// together.
std::vector<SrunStep> plan_steps(const std::vector<std::string>& nodes, const GpusByNode& gpus,
                                 const std::vector<std::string>& site_flags);

}  // namespace muster::launcher
