#include "launcher/hardware/cores.h"

#include <hwloc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>

#include <muster/error.h>

namespace muster::launcher {
namespace {

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;
using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    ::setenv(name, value, 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { before_ ? ::setenv(name_, before_->c_str(), 1) : ::unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

Topology load_topology() {
  // Plugins load large libraries, and only a variable turns them off.
  const ScopedVariable plugins("HWLOC_PLUGINS_PATH", "");
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) throw Error("hwloc cannot start");
  Topology topology(handle, hwloc_topology_destroy);
  // `gl` tries X displays, and `x86` moves the process to every CPU in turn.
  for (const char* component : {"gl", "x86"}) {
    hwloc_topology_set_components(handle, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  hwloc_topology_set_all_types_filter(handle, HWLOC_TYPE_FILTER_KEEP_NONE);
  for (const hwloc_obj_type_t type : {HWLOC_OBJ_PACKAGE, HWLOC_OBJ_CORE}) {
    hwloc_topology_set_type_filter(handle, type, HWLOC_TYPE_FILTER_KEEP_ALL);
  }
  // A NUMA node that is smaller than a socket hangs from a group.
  hwloc_topology_set_type_filter(handle, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
#if HWLOC_API_VERSION >= 0x20800
  hwloc_topology_set_flags(handle, HWLOC_TOPOLOGY_FLAG_NO_DISTANCES | HWLOC_TOPOLOGY_FLAG_NO_MEMATTRS |
                                       HWLOC_TOPOLOGY_FLAG_NO_CPUKINDS);
#endif
  if (hwloc_topology_load(handle) != 0) throw Error("hwloc cannot read this host's topology");
  return topology;
}

/// The nearest object above `object` that has memory of its own.
hwloc_obj_t memory_home(hwloc_obj_t object) {
  while (object && object->memory_arity == 0) object = object->parent;
  return object;
}

/// Numbers objects in the order in which they are first seen.
int index_among(std::vector<hwloc_obj_t>& seen, hwloc_obj_t object) {
  const auto index = std::ranges::find(seen, object) - seen.begin();
  if (index == std::ssize(seen)) seen.push_back(object);
  return static_cast<int>(index);
}

}  // namespace

std::vector<cluster::Core> usable_cores() {
  const Topology topology = load_topology();
  const Bitmap allowed(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (!allowed || hwloc_get_cpubind(topology.get(), allowed.get(), HWLOC_CPUBIND_THREAD) != 0) {
    throw Error("hwloc cannot read the CPU affinity");
  }

  std::vector<cluster::Core> cores;
  std::vector<hwloc_obj_t> sockets;
  std::vector<hwloc_obj_t> memories;
  hwloc_obj_t last_core = nullptr;
  for (hwloc_obj_t cpu = hwloc_get_obj_by_type(topology.get(), HWLOC_OBJ_PU, 0); cpu;
       cpu = cpu->next_cousin) {
    if (hwloc_bitmap_isset(allowed.get(), cpu->os_index) == 0) continue;
    hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(topology.get(), HWLOC_OBJ_CORE, cpu);
    if (!core || core != last_core) {
      hwloc_obj_t socket = hwloc_get_ancestor_obj_by_type(topology.get(), HWLOC_OBJ_PACKAGE, cpu);
      cores.push_back(
          {.socket = index_among(sockets, socket), .numa = index_among(memories, memory_home(cpu))});
    }
    last_core = core;
    cores.back().cpus.push_back(static_cast<int>(cpu->os_index));
  }
  if (cores.empty()) throw Error("hwloc finds none of the CPUs on which this process may run");
  return cores;
}

}  // namespace muster::launcher
