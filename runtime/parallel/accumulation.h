#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/parallel/replicas.h"

namespace muster::parallel {

/// A series of backward passes that add up on each rank before they are reduced once.
///
/// With k passes, the result is to be k times the weighted mean over all micro-batches of all ranks: what
/// plain adding gives when they are all of one size. Their total weight is known only at the end. So until
/// then a
/// `.grad` is kept in units of the rank's first micro-batch, and passes of that weight need no extra work.
class Accumulation {
 public:
  /// Opens a series. What the parameters' `.grad` hold from earlier steps is set aside until close().
  explicit Accumulation(const std::vector<NamedTensor>& parameters);

  /// Counts in a pass, given what its batch weighs on this rank and on all.
  void begin_pass(double own_weight, double global_weight);
  /// What is to be added to a `.grad` for `gradient` in that pass.
  at::Tensor weigh(const at::Tensor& gradient) const;
  /// Notes a parameter whose `.grad` the pass has just added to.
  void witness(std::size_t parameter);

  int passes() const { return passes_; }
  /// Takes note of gradients that have been zeroed since the last pass. Returns whether any is left, and so
  /// whether the series goes on.
  bool forget_zeroed();
  /// The factor after which the ranks' `.grad` add up to the result.
  double weight() const { return total_weight_ > 0 ? passes_ * unit_ / total_weight_ : 0; }

  /// After the reduction: adds back what was set aside.
  void close() const;

 private:
  struct Entry {
    at::Tensor parameter;
    at::Tensor set_aside{};
    std::optional<std::int64_t> version{};  // of its gradient, if a pass has given it one
  };

  std::vector<Entry> entries_;
  int passes_ = 0;
  double total_weight_ = 0;
  double unit_ = 0;
  double factor_ = 1;
};

}  // namespace muster::parallel
