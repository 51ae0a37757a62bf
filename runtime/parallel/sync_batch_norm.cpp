#include <muster/sync_batch_norm.h>

#include "runtime/parallel/batch_norm_scope.h"

namespace muster {

at::Tensor SyncBatchNormImpl::forward(const at::Tensor& input) {
  _check_input_dim(input);
  double momentum = options.momentum().value_or(0);
  if (is_training() && options.track_running_stats()) {
    num_batches_tracked += 1;
    if (!options.momentum()) momentum = 1 / num_batches_tracked.item<double>();  // a plain average
  }
  const parallel::BatchGroup* group = parallel::BatchNormScope::group(/*stock_layer=*/false);
  if (group && is_training()) {
    return normalise_over(*group, input, {weight, bias, running_mean, running_var}, momentum, options.eps());
  }
  // One value has no variance, and LibTorch would make the running one NaN.
  const bool single = is_training() && running_var.defined() && input.numel() == input.size(1);
  return at::batch_norm(input, weight, bias, running_mean, single ? running_var.clone() : running_var,
                        is_training() || !options.track_running_stats(), momentum, options.eps(),
                        at::globalContext().userEnabledCuDNN());
}

void SyncBatchNormImpl::pretty_print(std::ostream& stream) const {
  stream << "muster::SyncBatchNorm(" << options.num_features() << ")";
}

void SyncBatchNormImpl::_check_input_dim(const at::Tensor& input) {
  if (input.dim() < 2)
    throw Error(c10::str("SyncBatchNorm needs the shape [N, C, ...], not ", input.sizes()));
}

}  // namespace muster
