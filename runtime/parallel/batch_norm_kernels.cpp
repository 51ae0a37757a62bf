#include "runtime/parallel/batch_norm_kernels.h"

#include <vector>

#include <ATen/ATen.h>

namespace muster::parallel {

at::Tensor for_batch_norm_kernels(const at::Tensor& input) {
  // CUDA's kernels read half and bfloat16, and compute in float.
  const at::Tensor wide =
      input.is_cuda() ? input : input.to(at::promote_types(input.scalar_type(), at::kFloat));
  return wide.contiguous(input.suggest_memory_format());
}

at::Tensor normalise(const at::Tensor& input, const Moments& moments, const at::Tensor& weight,
                     const at::Tensor& bias) {
  if (input.is_cuda()) {
    return at::batch_norm_elemt(input, weight, bias, moments.mean, moments.inverse_deviation, moments.eps);
  }
  return std::get<0>(at::native_batch_norm(input, weight, bias, moments.mean, moments.variance,
                                           /*training=*/false, 0, moments.eps));
}

std::tuple<at::Tensor, at::Tensor> sum_gradients(const at::Tensor& gradient, const at::Tensor& input,
                                                 const Moments& moments, const at::Tensor& weight) {
  if (input.is_cuda()) {
    const auto sums =
        at::batch_norm_backward_reduce(gradient, input, moments.mean, moments.inverse_deviation, weight,
                                       /*input_g=*/true, /*weight_g=*/false, /*bias_g=*/false);
    return {std::get<1>(sums) * moments.inverse_deviation, std::get<0>(sums)};
  }
  const auto sums =
      at::native_batch_norm_backward(gradient, input, weight, {}, {}, moments.mean, moments.inverse_deviation,
                                     /*train=*/true, moments.eps, {false, true, true});
  return {std::get<1>(sums), std::get<2>(sums)};
}

// gain * (gradient - mean - x * mean_times_x)
at::Tensor input_gradient(const at::Tensor& gradient, const at::Tensor& input, const Moments& moments,
                          const at::Tensor& weight, const at::Tensor& mean_times_x, const at::Tensor& mean) {
  if (input.is_cuda()) {
    // The kernel takes sums and a count to divide them by, which a large batch would overflow.
    const at::Tensor count = at::ones({1}, input.options().dtype(at::kInt));
    return at::batch_norm_backward_elemt(gradient, input, moments.mean, moments.inverse_deviation, weight,
                                         mean, mean_times_x / moments.inverse_deviation, count);
  }
  const at::Tensor gain = weight.defined() ? weight * moments.inverse_deviation : moments.inverse_deviation;
  std::vector<std::int64_t> by_channel(input.dim(), 1);
  by_channel[1] = input.size(1);
  return normalise(input, moments, -gain * mean_times_x, -gain * mean)
      .addcmul_(gradient, gain.view(by_channel));
}

}  // namespace muster::parallel
