#include "cluster/vitals.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace muster::cluster {
namespace {

static_assert(sizeof(Vitals) <= kVitalsBytes && std::atomic<std::uint64_t>::is_always_lock_free);

struct Page {
  int descriptor;
  Vitals* vitals;
};

// It is never unmapped: threads and signal handlers use it up to the end of the process. The seals keep a
// reader safe from SIGBUS.
Page make_page() {
  const int descriptor = ::memfd_create("muster-vitals", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (descriptor >= 0 && ::ftruncate(descriptor, kVitalsBytes) == 0 &&
      ::fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
    void* memory = ::mmap(nullptr, kVitalsBytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory != MAP_FAILED) return {descriptor, new (memory) Vitals{}};
  }
  if (descriptor >= 0) ::close(descriptor);
  static Vitals unshared{};
  return {-1, &unshared};
}

const Page& own_page() {
  static const Page page = make_page();
  return page;
}

}  // namespace

std::string_view name_of(Phase phase) {
  switch (phase) {
    case Phase::Starting: return "starting";
    case Phase::Loading: return "loading data";
    case Phase::Training: return "training";
    case Phase::Validating: return "validating";
    case Phase::Saving: return "saving";
    case Phase::Paused: return "paused";
    case Phase::Busy: break;
  }
  return "at other work";
}

Vitals& own_vitals() { return *own_page().vitals; }

int own_vitals_descriptor() { return own_page().descriptor; }

}  // namespace muster::cluster
