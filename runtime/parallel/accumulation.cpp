#include "runtime/parallel/accumulation.h"

#include <ATen/ATen.h>

namespace muster::parallel {

Accumulation::Accumulation(const std::vector<NamedTensor>& parameters) {
  for (const auto& [name, parameter] : parameters) {
    // A copy, since the gradient may be a view of a bucket.
    if (parameter.grad().defined()) set_aside_.emplace_back(parameter, parameter.grad().detach().clone());
    parameter.mutable_grad().reset();
  }
}

void Accumulation::begin_pass(double own_weight, double global_weight) {
  ++passes_;
  total_weight_ += global_weight;
  if (unit_ == 0) unit_ = own_weight;
  factor_ = own_weight > 0 ? own_weight / unit_ : 0;
}

at::Tensor Accumulation::weigh(const at::Tensor& gradient) const {
  if (factor_ == 1) return gradient;
  return factor_ == 0 ? at::zeros_like(gradient) : gradient * factor_;  // a stand-in's gradient may be NaN
}

void Accumulation::witness(const at::Tensor& parameter) {
  witness_ = parameter;
  witnessed_version_ = parameter.grad()._version();
}

bool Accumulation::was_dropped() const {
  if (!witness_.defined()) return false;
  const at::Tensor& gradient = witness_.grad();
  if (!gradient.defined()) return true;
  return gradient._version() != witnessed_version_ && !gradient.to_dense().any().item<bool>();
}

void Accumulation::close() const {
  for (const auto& [parameter, earlier] : set_aside_) {
    at::Tensor& gradient = parameter.mutable_grad();
    gradient = gradient.defined() ? gradient.add_(earlier) : earlier;
  }
}

}  // namespace muster::parallel
