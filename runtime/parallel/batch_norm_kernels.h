#pragma once

#include <tuple>

#include <ATen/core/Tensor.h>

// The passes of batch norm over a rank's own input, which is not empty. LibTorch has kernels made for sync-BN
// only on CUDA; on the CPU its ordinary ones are put to the same use. All other tensors have a value for each
// channel, and are float or double. `weight` and `bias` may be undefined.
namespace muster::parallel {

/// The statistics of the whole batch.
struct Moments {
  at::Tensor mean;
  at::Tensor variance;
  at::Tensor inverse_deviation;  ///< 1 / sqrt(variance + eps)
  double eps;
};

/// `input` in a type and layout that the kernels take.
at::Tensor for_batch_norm_kernels(const at::Tensor& input);

/// weight * x + bias, where x is the normalised input.
at::Tensor normalise(const at::Tensor& input, const Moments& moments, const at::Tensor& weight,
                     const at::Tensor& bias);

/// The sums of gradient * x and of gradient, which are the gradients of weight and bias.
std::tuple<at::Tensor, at::Tensor> sum_gradients(const at::Tensor& gradient, const at::Tensor& input,
                                                 const Moments& moments, const at::Tensor& weight);

/// The gradient of the input, given the means of those two over the whole batch.
at::Tensor input_gradient(const at::Tensor& gradient, const at::Tensor& input, const Moments& moments,
                          const at::Tensor& weight, const at::Tensor& mean_times_x, const at::Tensor& mean);

}  // namespace muster::parallel
