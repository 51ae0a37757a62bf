#include "collectives/nccl/nccl_backend.h"

#include <cerrno>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <exception>

#include <c10/core/DeviceGuard.h>

#include "collectives/process_group.h"
#include "collectives/without_sigpipe.h"

namespace muster::collectives::nccl {
namespace {

constexpr std::chrono::milliseconds kInspectionPeriod(100);

}  // namespace

NcclBackend::NcclBackend(const Rendezvous& rendezvous, const Route& route)
    : rendezvous_(rendezvous),
      device_(route.device),
      roll_call_(rendezvous),
      group_(without_sigpipe([&] { return route.make_group(rendezvous); })),
      watcher_([this](const std::stop_token& stop) { watch(stop); }) {}

NcclBackend::~NcclBackend() {  // NOLINT(bugprone-exception-escape): ending the process is all that is left
  if (std::uncaught_exceptions() > 0) {
    watcher_ = {};
    group_->abort();
  } else {
    note("closing a channel");
    group_->shutdown();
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
    while (!queued_.empty() && has_ended(queued_.front())) {
      queued_.pop_front();
      oldest_since_ = Clock::now();
    }
    roll_call_.now_in(queued_.empty() ? 0 : queued_.front().number);
    if (!queued_.empty() && Clock::now() - oldest_since_ > rendezvous_.timeout()) {
      give_up(queued_.front(), "NCCL timed out");
    }
  }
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
