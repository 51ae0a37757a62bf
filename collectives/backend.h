#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <muster/communicator.h>

namespace muster::collectives {

/// One way to move data between ranks. Communicator checks the arguments and orders the calls, so a back end
/// gets one call at a time, with contiguous tensors and never ReduceOp::Mean, and returns when it is done.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;
  virtual void all_reduce(const at::Tensor& tensor, ReduceOp op) = 0;
  virtual void broadcast(const at::Tensor& tensor, int root) = 0;
  /// `output` has a first dimension more than `input`, with one row for each rank.
  virtual void all_gather(const at::Tensor& input, const at::Tensor& output) = 0;
  virtual void barrier() = 0;
  virtual at::Tensor allocate(std::int64_t elements, at::ScalarType type) {
    return at::zeros({elements}, type);
  }
};

}  // namespace muster::collectives
