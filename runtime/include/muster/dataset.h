#pragma once

#include <cstdint>
#include <functional>

#include <ATen/core/Tensor.h>

namespace muster {

struct Sample {
  at::Tensor data;
  at::Tensor target{};  ///< may be left undefined
};

/// Samples by number. Every rank must see the same ones. Copies share the samples.
class Dataset {
 public:
  /// `get` is called on a loader's threads, so it must be thread-safe and must not draw from LibTorch's
  /// generator: put randomness into LoaderOptions::transform.
  Dataset(std::int64_t size, std::function<Sample(std::int64_t index)> get);
  /// The rows of two tensors in memory. `targets` may be undefined.
  Dataset(const at::Tensor& data, const at::Tensor& targets);

  std::int64_t size() const { return size_; }
  Sample get(std::int64_t index) const;

 private:
  std::int64_t size_;
  std::function<Sample(std::int64_t)> get_;
};

}  // namespace muster
