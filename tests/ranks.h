#pragma once

#include <gmock/gmock.h>
#include <muster/muster.h>
#include <torch/torch.h>

#include "tests/throws.h"

// For tests that every rank of a real job runs at once.
namespace muster {

World& world();

/// The back end that the test was started with.
const std::string& requested_backend();

inline at::Tensor on_device(const at::Tensor& tensor) { return tensor.to(world().device()); }

/// Whether two tensors have the same shape and differ by no more than `tolerance`, relative to the largest
/// value.
testing::AssertionResult close(const at::Tensor& actual, const at::Tensor& expected, double tolerance = 0);

testing::AssertionResult same_on_all_ranks(const at::Tensor& tensor);

}  // namespace muster
