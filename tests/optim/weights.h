#pragma once

#include "tests/ranks.h"

namespace muster {

/// Values on the world's device that are a function of `seed`, and so the same on all ranks.
inline at::Tensor seeded(std::uint64_t seed, at::IntArrayRef shape, at::ScalarType type = at::kFloat) {
  return at::randn(shape, at::detail::createCPUGenerator(seed)).to(world().device(), type);
}

/// A module of parameters alone. Its gradients are made up, and the same on all ranks.
struct Weights : torch::nn::Module {
  /// As in a language model, one tensor is most of it.
  explicit Weights(at::ScalarType type = at::kFloat) {
    add(seeded(1, {301, 17}, type));
    add(seeded(2, {7, 6, 3, 3}, type).contiguous(at::MemoryFormat::ChannelsLast));
    add(seeded(3, {5}, type));
    add(seeded(4, {}, type));
  }

  void add(const at::Tensor& tensor) { register_parameter(c10::str("p", parameters().size()), tensor); }

  void make_up_gradients(std::uint64_t seed) {
    for (const at::Tensor& parameter : parameters()) {
      parameter.mutable_grad() = at::empty_like(parameter).copy_(seeded(++seed * 977, parameter.sizes()));
    }
  }
};

inline void expect_close(const StateDict& actual, const StateDict& expected, double tolerance = 0) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    ASSERT_TRUE(actual.contains(name)) << name;
    EXPECT_EQ(actual.at(name).scalar_type(), tensor.scalar_type()) << name;
    EXPECT_TRUE(close(actual.at(name).cpu(), tensor.cpu(), tolerance)) << name;
  }
}

inline FusedOptions sharded() { return {.shard_over = world().communicator()}; }

}  // namespace muster
