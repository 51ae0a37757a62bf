#pragma once

#include <map>
#include <string>
#include <utility>

#include <ATen/core/Tensor.h>
#include <ATen/ops/scalar_tensor.h>

namespace muster {

/// One number: a double, or a tensor with one element on any device.
struct Value {
  // NOLINTBEGIN(google-explicit-constructor)
  Value(at::Tensor number) : tensor(std::move(number)) {}
  Value(double number) : tensor(at::scalar_tensor(number, at::kDouble)) {}
  // NOLINTEND(google-explicit-constructor)

  at::Tensor tensor;
};

/// What a step may return: means over this rank's batch, by name. The engine records each as the mean over
/// the step's batches on all ranks, so all of them must give the same names.
using Values = std::map<std::string, Value>;

}  // namespace muster
