#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <muster/communicator.h>
#include <muster/compression.h>

#include "runtime/parallel/replicas.h"

namespace muster::parallel {

/// The gradients of some parameters of one element type, side by side, so that one operation sums them all.
class Bucket {
 public:
  /// Collective.
  Bucket(std::vector<NamedTensor> parameters, Communicator channel, Compression compression);

  bool is_full() const { return filled_ == slots_.size(); }

  /// Moves the `.grad` of a parameter here, times `weight`, in one pass. `.grad` is then a view of the
  /// bucket.
  void fill(std::size_t slot, double weight);

  /// Starts to sum the full bucket over all ranks.
  void start();
  /// Waits for that, takes the `.grad` from a parameter that had none on any rank, and empties the bucket.
  void finish();

 private:
  struct Slot {
    NamedTensor parameter;
    at::Tensor gradient{};  // laid out like the parameter
  };

  Communicator channel_;
  std::vector<Slot> slots_;
  at::Tensor data_;
  at::Tensor used_;        // the end of data_: for each slot, not zero if any rank had a gradient
  at::Tensor compressed_;  // what travels, if that is not data_
  std::size_t filled_ = 0;
  bool has_gap_ = false;  // whether this rank lacked a gradient
  std::optional<Work> sum_;
};

/// Shares parameters out to buckets of about `bucket_bytes`, in the order in which backward is likely to fill
/// them. Returns the numbers of each bucket's parameters.
std::vector<std::vector<std::size_t>> plan_buckets(const std::vector<NamedTensor>& parameters,
                                                   std::int64_t bucket_bytes);

}  // namespace muster::parallel
