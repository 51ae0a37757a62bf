#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string_view>
#include <thread>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "collectives/call.h"
#include "collectives/roll_call.h"

namespace muster::collectives::nccl {

/// Has the tensors of `device` travel through the process groups that `make_group` makes.
struct Route {
  c10::Device device;
  std::function<c10::intrusive_ptr<c10d::Backend>(const Rendezvous&)> make_group;
};

/// Queues operations on NCCL's stream, and watches from a thread that they end.
///
/// If one fails, this rank names the absent ranks and exits with status 1. It cannot throw: by then the
/// program has gone on, and is stuck in some wait for the GPU, or would go on with garbage if the wait were
/// ended.
class NcclBackend {
 public:
  /// Collective.
  NcclBackend(const Rendezvous& rendezvous, const Route& route);
  NcclBackend(const NcclBackend&) = delete;
  NcclBackend& operator=(const NcclBackend&) = delete;
  /// Lets the queued operations end; but only for a moment if an exception is on its way out.
  ~NcclBackend();

  /// Queues `call` behind what the current stream holds. The result has the current stream wait for it.
  std::function<void()> start(const Call& call, const at::Tensor& input, const at::Tensor& output);

 private:
  using Clock = std::chrono::steady_clock;

  struct Queued {
    std::uint64_t number;
    const char* name;
    c10::intrusive_ptr<c10d::Work> work{};  // none while NCCL is being called, which can hang too
  };

  Queued note(const char* name);
  template <typename Action>
  auto or_give_up(const Queued& operation, const Action& action);
  void watch(const std::stop_token& stop);
  bool drain(Clock::time_point deadline);
  // These three need mutex_.
  void forget_ended();
  bool has_ended(const Queued& operation);
  [[noreturn]] void give_up(const Queued& operation, std::string_view cause);

  Rendezvous rendezvous_;
  c10::Device device_;
  RollCall roll_call_;
  c10::intrusive_ptr<c10d::Backend> group_;
  std::mutex mutex_;
  std::deque<Queued> queued_;
  std::uint64_t operations_ = 0;
  Clock::time_point oldest_since_;
  std::jthread watcher_;
};

}  // namespace muster::collectives::nccl
