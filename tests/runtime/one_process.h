#pragma once

#include "tests/ranks.h"

namespace muster {

/// A plain model on the CPU, with the weights of a wrapped one.
template <typename Holder>
Holder copy_of(const DistributedModule& wrapped, Holder plain) {
  load_state_dict(*plain, state_dict(wrapped.module()));
  return plain;
}

/// Unlike Module::to, this leaves whole numbers whole.
template <typename Holder>
Holder in_double(Holder model) {
  for (const auto& tensors : {model->parameters(), model->buffers()}) {
    for (const at::Tensor& tensor : tensors) {
      if (tensor.is_floating_point()) tensor.set_data(tensor.to(at::kDouble));
    }
  }
  return model;
}

inline testing::AssertionResult same_state(const torch::nn::Module& actual, const torch::nn::Module& expected,
                                           double tolerance) {
  const StateDict state = state_dict(actual);
  for (const auto& [name, tensor] : state_dict(expected)) {
    if (auto result = close(state.at(name), tensor, tolerance); !result) return result << " in " << name;
  }
  return testing::AssertionSuccess();
}

inline testing::AssertionResult same_gradients(const torch::nn::Module& actual,
                                               const torch::nn::Module& expected, double tolerance) {
  const auto parameters = actual.named_parameters();
  for (const auto& parameter : expected.named_parameters()) {
    const at::Tensor& gradient = parameters[parameter.key()].grad();
    auto result = same_on_all_ranks(gradient);
    if (result) result = close(gradient, parameter.value().grad(), tolerance);
    if (!result) return result << " in " << parameter.key();
  }
  return testing::AssertionSuccess();
}

/// Trains `distributed` on its shards of `data`, and `plain`, a model that Muster never sees, on the whole of
/// the same batches. After each backward pass, expects the same gradients and buffers.
template <typename Model>
void expect_same_as_one_process(DistributedDataParallel<Model>& distributed, Model& plain,
                                const at::Tensor& data, const at::Tensor& targets, std::int64_t global_batch,
                                double tolerance) {
  load_state_dict(plain, state_dict(distributed.module()));
  torch::optim::SGD optimizer(distributed.parameters(), 0.01);
  torch::optim::SGD plain_optimizer(plain.parameters(), 0.01);
  DataLoader loader(Dataset(data, targets), world(), {.global_batch = global_batch, .shuffle = false});
  std::int64_t first = 0;
  for (const Batch& batch : loader) {
    SCOPED_TRACE(c10::str("the batch of ", global_batch, " from sample ", first));
    const auto whole = [&](const at::Tensor& all) { return all.slice(0, first, first + global_batch); };
    optimizer.zero_grad();
    plain_optimizer.zero_grad();
    torch::cross_entropy_loss(distributed(batch.data), batch.target).backward();
    torch::cross_entropy_loss(plain.forward(whole(data)), whole(targets)).backward();

    EXPECT_TRUE(same_gradients(distributed.module(), plain, tolerance));
    EXPECT_TRUE(same_state(distributed.module(), plain, tolerance));
    optimizer.step();
    plain_optimizer.step();
    first += global_batch;
  }
  EXPECT_GE(first, data.size(0));
}

/// Values that are the same on all ranks.
inline at::Tensor shared_noise(at::IntArrayRef shape, at::ScalarType type = at::kDouble) {
  return at::randn(shape, at::detail::createCPUGenerator(3), type);
}

inline at::Tensor labels(std::int64_t count, std::int64_t classes) { return at::arange(count) * 7 % classes; }

inline torch::nn::Sequential perceptron() {
  torch::nn::Sequential model(torch::nn::Linear(4, 9), torch::nn::Tanh(), torch::nn::Linear(9, 9),
                              torch::nn::Tanh(), torch::nn::Linear(9, 3));
  model->to(at::kDouble);
  return model;
}

// Returns the sum of the parameters that `choice` picks.
struct Picker : torch::nn::Module {
  at::Tensor forward(const std::string& choice) {
    at::Tensor sum = at::zeros({});
    for (const char name : choice) sum = sum + named_parameters()[std::string(1, name)].sum();
    return sum;
  }

  at::Tensor a = register_parameter("a", torch::randn(2));
  at::Tensor b = register_parameter("b", torch::randn(3, at::kDouble));
  at::Tensor c = register_parameter("c", torch::randn(4));
  at::Tensor tied = register_parameter("t", a);
  at::Tensor frozen = register_parameter("f", torch::randn(2), /*requires_grad=*/false);
  at::Tensor buffer = register_buffer("buffer", torch::randn(2));
};

inline testing::AssertionResult all_are(const at::Tensor& tensor, double value) {
  return close(tensor, tensor.defined() ? at::full_like(tensor, value) : tensor, 1e-6);
}

}  // namespace muster
