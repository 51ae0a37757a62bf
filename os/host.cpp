#include "os/host.h"

#include <sched.h>
#include <sys/utsname.h>

#include <fstream>
#include <set>
#include <vector>

#include "os/file_descriptor.h"

namespace muster::os {
namespace {

/// The lowest-numbered hardware thread of the core that `cpu` belongs to.
int core_of(int cpu) {
  std::ifstream siblings("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                         "/topology/thread_siblings_list");
  int first = 0;
  return siblings >> first ? first : cpu;
}

}  // namespace

std::string host_name() {
  utsname names{};
  if (::uname(&names) != 0) throw_errno("cannot read the host's name");
  return names.nodename;
}

int usable_cores() {
  constexpr int kMaxCpus = 8192;  // The most that Linux can be built for.
  std::vector<cpu_set_t> allowed(kMaxCpus / CPU_SETSIZE);
  const std::size_t bytes = allowed.size() * sizeof(cpu_set_t);
  if (::sched_getaffinity(0, bytes, allowed.data()) != 0) throw_errno("cannot read the CPU affinity");

  std::set<int> cores;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, allowed.data())) cores.insert(core_of(cpu));
  }
  return static_cast<int>(cores.size());
}

}  // namespace muster::os
