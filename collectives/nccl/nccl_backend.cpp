#include "collectives/nccl/nccl_backend.h"

#include <cerrno>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <future>

#include <c10/core/DeviceGuard.h>

#include "collectives/process_group.h"
#include "collectives/without_sigpipe.h"

namespace muster::collectives::nccl {
namespace {

constexpr std::chrono::milliseconds kInspectionPeriod(100);
constexpr std::chrono::seconds kPatience(3);

}  // namespace

NcclBackend::NcclBackend(const Rendezvous& rendezvous, const Route& route)
    : rendezvous_(rendezvous),
      device_(route.device),
      roll_call_(rendezvous),
      group_(without_sigpipe([&] { return route.make_group(rendezvous); })),
      watcher_([this](const std::stop_token& stop) { watch(stop); }) {}

// NCCL's close waits for the other ranks of the host, and those may still use the channel, or close another
// first. So it runs in a thread of its own, and is not waited for much longer than the last messages need to
// leave.
NcclBackend::~NcclBackend() {  // NOLINT(bugprone-exception-escape): ending the process is all that is left
  const bool drained =
      drain(std::uncaught_exceptions() > 0 ? Clock::now() + kPatience : Clock::time_point::max());
  watcher_ = {};
  std::packaged_task<void()> close([group = std::move(group_), device = device_, drained]() mutable {
    const c10::DeviceGuard on_own_gpu(device);
    drained ? group->shutdown() : group->abort();
    group.reset();
  });
  const std::future<void> closed = close.get_future();
  std::thread(std::move(close)).detach();
  closed.wait_for(kPatience);
}

// The watcher keeps the timeout meanwhile.
bool NcclBackend::drain(Clock::time_point deadline) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    const std::scoped_lock lock(mutex_);
    forget_ended();
    if (queued_.empty() || Clock::now() > deadline) return queued_.empty();
  }
}

template <typename Action>
auto NcclBackend::or_give_up(const Queued& operation, const Action& action) try {
  return action();
} catch (const std::exception& error) {
  const std::scoped_lock lock(mutex_);
  give_up(operation, error.what());
}

std::function<void()> NcclBackend::start(const Call& call, const at::Tensor& input,
                                         const at::Tensor& output) {
  if (call.elements == 0) return [] {};
  const Queued operation = note(call.name());
  const auto work = or_give_up(operation, [&] { return issue(*group_, call, input, output); });
  const std::scoped_lock lock(mutex_);
  queued_.back().work = work;
  return [this, operation, work] { or_give_up(operation, [&] { return work->wait(); }); };
}

NcclBackend::Queued NcclBackend::note(const char* name) {
  const std::scoped_lock lock(mutex_);
  if (queued_.empty()) oldest_since_ = Clock::now();
  return queued_.emplace_back(Queued{.number = ++operations_, .name = name});
}

void NcclBackend::watch(const std::stop_token& stop) {
  const c10::DeviceGuard on_own_gpu(device_);
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex_);
  while (!stopped.wait_for(lock, stop, kInspectionPeriod, [&] { return stop.stop_requested(); })) {
    forget_ended();
    if (!queued_.empty() && Clock::now() - oldest_since_ > rendezvous_.timeout()) {
      give_up(queued_.front(), "NCCL timed out");
    }
  }
}

void NcclBackend::forget_ended() {
  while (!queued_.empty() && has_ended(queued_.front())) {
    queued_.pop_front();
    oldest_since_ = Clock::now();
  }
  roll_call_.now_in(queued_.empty() ? 0 : queued_.front().number);
}

bool NcclBackend::has_ended(const Queued& operation) try {
  if (!operation.work || !operation.work->isCompleted()) return false;
  if (const std::exception_ptr error = operation.work->exception()) std::rethrow_exception(error);
  return true;
} catch (const std::exception& error) {
  give_up(operation, error.what());
}

void NcclBackend::give_up(const Queued& operation, std::string_view cause) {
  roll_call_.now_in(operation.number);
  const std::string line =
      c10::str(program_invocation_short_name, " (rank ", rendezvous_.members()[rendezvous_.rank()],
               "): ", operation.name, " over NCCL failed: ", roll_call_.explain(oldest_since_, cause), "\n");
  std::fputs(line.c_str(), stderr);
  std::fflush(stdout);
  std::_Exit(1);
}

}  // namespace muster::collectives::nccl
