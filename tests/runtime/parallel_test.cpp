#include "tests/runtime/one_process.h"

namespace muster {
namespace {

namespace nn = torch::nn;

nn::Sequential perceptron() {
  nn::Sequential model(nn::Linear(4, 9), nn::Tanh(), nn::Linear(9, 9), nn::Tanh(), nn::Linear(9, 3));
  model->to(at::kDouble);
  return model;
}

// Returns the sum of the parameters that `choice` picks.
struct Picker : nn::Module {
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

testing::AssertionResult all_are(const at::Tensor& tensor, double value) {
  return close(tensor, tensor.defined() ? at::full_like(tensor, value) : tensor, 1e-6);
}

TEST(DistributedDataParallel, StartsWithTheWeightsOfRank0) {
  torch::manual_seed(0);
  const StateDict expected = state_dict(Picker());
  torch::manual_seed(world().rank());
  const DistributedDataParallel model(Picker(), world());
  for (const auto& [name, tensor] : state_dict(model.module()))
    EXPECT_TRUE(close(tensor, expected.at(name))) << name;
  EXPECT_EQ(model.parameters().size(), 4U);
}

TEST(DistributedDataParallel, MatchesOneProcessForAnyBatchAndBucketSize) {
  for (const std::int64_t bucket_bytes : {1, 500, 1 << 20}) {
    for (const std::int64_t global_batch : {1, 2, 6, 7}) {
      DistributedDataParallel model(perceptron(), world(), {.bucket_bytes = bucket_bytes});
      expect_same_as_one_process(model, *perceptron(), shared_noise({15, 4}), labels(15, 3), global_batch,
                                 1e-12);
    }
  }
}

TEST(DistributedDataParallel, ReducesBucketsWhileBackwardRuns) {
  DistributedDataParallel model(perceptron(), world(), {.bucket_bytes = 1});
  const at::Tensor input = at::ones({1, 4}, at::kDouble).requires_grad_();
  const at::Tensor last_bias = model.parameters().back();
  const double mean = (world().size() + 1) / 2.0;
  bool reduced = false;
  input.register_hook([&](const at::Tensor&) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (!reduced && std::chrono::steady_clock::now() < deadline) reduced = all_are(last_bias.grad(), mean);
  });
  (model(input).sum() * (world().rank() + 1)).backward();
  EXPECT_TRUE(reduced);
}

TEST(DistributedDataParallel, HandlesParametersThatSomeOrAllRanksLeaveOut) {
  DistributedDataParallel model(Picker(), world(), {.bucket_bytes = 1});
  const bool last = world().rank() == world().size() - 1;
  model(last ? "atb" : "at").backward();
  EXPECT_TRUE(all_are(model.module().a.grad(), 2));
  EXPECT_TRUE(all_are(model.module().b.grad(), 1.0 / world().size()));
  EXPECT_FALSE(model.module().c.grad().defined());

  model.module().zero_grad();
  model("c").backward();
  EXPECT_FALSE(model.module().a.grad().defined());
  EXPECT_TRUE(all_are(model.module().c.grad(), 1));
}

TEST(DistributedDataParallel, AddsUpBackwardPassesUntilGradientsAreZeroed) {
  DistributedDataParallel model(Picker(), world());
  const double mean = (world().size() + 1) / 2.0;
  for (const bool set_to_none : {false, true, false}) {
    (model("ac") * (world().rank() + 1)).backward();
    (model("a") * (world().rank() + 1)).backward();
    EXPECT_TRUE(all_are(model.module().a.grad(), 2 * mean));
    EXPECT_TRUE(all_are(model.module().c.grad(), mean));
    torch::optim::SGD(model.parameters(), 0.1).zero_grad(set_to_none);
  }
}

TEST(DistributedDataParallel, ABatchOfWeightZeroCountsForNothingEvenIfItIsNaN) {
  DistributedDataParallel model(Picker(), world());
  world().set_batch_weight(world().rank() == 0 ? 5 : 0);
  (model("a") * (world().rank() == 0 ? 3.0 : NAN)).backward();
  world().set_batch_weight(1);
  EXPECT_TRUE(all_are(model.module().a.grad(), 3));
}

TEST(DistributedDataParallel, LeavesAnOrdinaryModelBehind) {
  const auto picker = std::make_shared<Picker>();
  DistributedDataParallel(picker, world())("a").backward();
  (picker->forward("a") * world().rank()).backward();
  EXPECT_TRUE(all_are(picker->a.grad(), 1 + world().rank()));
}

TEST(DistributedDataParallel, RefusesWhatWouldLetRanksDriftApart) {
  const auto picker = std::make_shared<Picker>();
  DistributedDataParallel model(picker, world());
  picker->frozen.requires_grad_();
  if (world().size() == 1) {
    EXPECT_NO_THROW(model("f"));
    return;
  }
  EXPECT_THAT([&] { model("f"); }, throws<InputError>("'f' was frozen"));
  EXPECT_THAT([&] { DistributedDataParallel(picker, world()); }, throws<InputError>("already belongs"));
  EXPECT_THAT(
      [] { DistributedDataParallel(nn::Linear(2, world().rank() == 1 ? 4 : 3), world()); },
      throws<InputError>("rank 0 has 'weight' as Float [3, 2] where rank 1 has 'weight' as Float [4, 2]"));
}

}  // namespace
}  // namespace muster
