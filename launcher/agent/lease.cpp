#include "launcher/agent/lease.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "cluster/backstop.h"
#include "os/file_descriptor.h"

namespace muster::launcher {
namespace {

/// The worker should be the one to act, since it clears up best.
constexpr std::chrono::milliseconds kBackstopDelay{300};

}  // namespace

AgentClock::AgentClock() : last_{.since_boot = cluster::time_since_boot()} {}

Moment AgentClock::now() {
  const std::chrono::nanoseconds passed = cluster::time_since_boot() - last_.since_boot;
  last_.since_boot += passed;
  last_.awake += std::min<std::chrono::nanoseconds>(passed, cluster::kStall);
  return last_;
}

SharedDeadline::SharedDeadline() {
  void* memory = ::mmap(nullptr, sizeof *time_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) os::throw_errno("cannot map memory");
  time_ = new (memory) std::atomic<std::int64_t>(0);
}

SharedDeadline::~SharedDeadline() { ::munmap(time_, sizeof *time_); }

void Lease::renew(Moment start) {
  start_ = start;
  held_ = false;
}

Lease::State Lease::state(Moment now) const {
  if (is_endless() || now.since_boot < start_.since_boot + length_) return State::Valid;
  return now.awake < start_.awake + length_ ? State::InDoubt : State::Over;
}

std::chrono::nanoseconds Lease::backstop(Moment now) const {
  if (is_endless()) return {};
  if (state(now) == State::Valid) return start_.since_boot + length_ + kBackstopDelay;
  return now.since_boot + (start_.awake + length_ - now.awake) + kBackstopDelay;
}

}  // namespace muster::launcher
