#include "runtime/parallel/accumulation.h"

#include <ATen/ATen.h>

namespace muster::parallel {

Accumulation::Accumulation(const std::vector<NamedTensor>& parameters) {
  for (const auto& [name, parameter] : parameters) {
    Entry& entry = entries_.emplace_back(Entry{parameter});
    if (parameter.grad().defined())
      entry.set_aside = parameter.grad().detach().clone();  // it may be a bucket's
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

void Accumulation::witness(std::size_t parameter) {
  entries_[parameter].version = entries_[parameter].parameter.grad()._version();
}

bool Accumulation::forget_zeroed() {
  bool any_left = false;
  for (Entry& entry : entries_) {
    if (!entry.version) continue;
    const at::Tensor& gradient = entry.parameter.grad();
    if (gradient.defined() &&
        (gradient._version() == entry.version || gradient.to_dense().any().item<bool>())) {
      any_left = true;
    } else {
      entry = {entry.parameter};
    }
  }
  return any_left;
}

void Accumulation::close() const {
  for (const Entry& entry : entries_) {
    if (!entry.set_aside.defined()) continue;
    at::Tensor& gradient = entry.parameter.mutable_grad();
    gradient = gradient.defined() ? gradient.add_(entry.set_aside) : entry.set_aside;
  }
}

}  // namespace muster::parallel
