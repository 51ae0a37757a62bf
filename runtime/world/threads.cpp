#include "runtime/world/threads.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include <ATen/Parallel.h>

#include "cluster/core_share.h"
#include "os/host.h"

namespace muster::startup {
namespace {

/// The cores on which this thread may run, each by the number of its first hardware thread.
std::set<int> allowed_cores() {
  std::vector<cpu_set_t> mask(8);  // as many CPUs as Linux can have
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  std::set<int> cores;
  if (::sched_getaffinity(0, bytes, mask.data()) != 0) return cores;
  for (int cpu = 0; cpu < std::ssize(mask) * CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET_S(cpu, bytes, mask.data())) continue;
    std::ifstream siblings("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                           "/topology/thread_siblings_list");
    int first = 0;
    cores.insert(siblings >> first ? first : cpu);
  }
  return cores;
}

std::vector<std::set<int>> cores_of_this_hosts_ranks(const Communicator& all, const std::set<int>& own) {
  const std::string host = os::host_identity() + "\n";
  std::string description = host;
  for (const int core : own) description += std::to_string(core) + " ";
  std::vector<std::set<int>> on_host;
  for (const std::string& other : all.all_gather(description)) {
    if (!other.starts_with(host)) continue;
    std::istringstream numbers(other.substr(host.size()));
    on_host.emplace_back(std::istream_iterator<int>(numbers), std::istream_iterator<int>());
  }
  return on_host;
}

}  // namespace

void share_the_cores(const Communicator& all, const cluster::RankEnvironment& environment) {
  using cluster::Launcher;
  const bool alone = environment.launcher == Launcher::None && all.size() == 1;
  if (alone || environment.launcher == Launcher::Muster) return;

  // Even a rank that has been told its number takes part: mpirun may have told those of one host alone.
  const std::set<int> own = allowed_cores();
  int threads = cluster::share_of_cores(own, cores_of_this_hosts_ranks(all, own));
  const cluster::Variables variables = cluster::process_variables();
  if (variables.contains("OMP_NUM_THREADS") || variables.contains("MKL_NUM_THREADS")) return;

  // Where Slurm does not bind tasks, they may run on the cores of other jobs too.
  int granted = 0;
  std::istringstream(cluster::value_of(variables, "SLURM_CPUS_ON_NODE")) >> granted;
  if (environment.launcher == Launcher::Srun && granted > 0) {
    threads = std::clamp(granted / environment.local_size, 1, threads);
  }
  at::set_num_threads(threads);
}

}  // namespace muster::startup
