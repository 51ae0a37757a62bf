#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>

#include "collectives/call.h"

namespace muster::collectives {

/// One way to move data between the memories of ranks. It gets one call at a time, already checked, and none
/// after one has thrown.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;

  /// Returns when `call` is done. Throws PeerError if that takes longer than the rendezvous's timeout, or if
  /// a rank is lost. The tensors are flat, contiguous, on the CPU and perhaps empty:
  ///
  ///   AllReduce, Broadcast   `input` and `output` are the same
  ///   AllGather              `output` has a part for each rank; `input` may be this rank's part of it
  ///   ReduceScatter          `input` has a part for each rank, and is left as it was
  ///   Barrier                both are undefined
  virtual void run(const Call& call, const at::Tensor& input, const at::Tensor& output) = 0;

  virtual at::Tensor allocate(std::int64_t elements, at::ScalarType type) {
    return at::zeros({elements}, type);
  }

  void barrier() { run({.kind = Call::Kind::Barrier}, {}, {}); }
};

}  // namespace muster::collectives
