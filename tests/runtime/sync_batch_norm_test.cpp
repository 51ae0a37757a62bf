#include "examples/fashion_mnist/net.h"
#include "tests/runtime/one_process.h"

namespace muster {
namespace {

namespace nn = torch::nn;

constexpr double kExact = 1e-10;  // in double precision, where a wrong term cannot hide in rounding

// 26 samples of this shape, in batches that divide evenly, unevenly, and leave some ranks with nothing.
void expect_exact(const std::function<nn::Sequential()>& make, std::vector<std::int64_t> shape,
                  std::initializer_list<std::int64_t> batches = {12, 7, 5}) {
  shape.insert(shape.begin(), 26);
  for (const std::int64_t global_batch : batches) {
    nn::Sequential wrapped = in_double(make());
    nn::Sequential plain = in_double(make());
    for (const at::Tensor& tensor : wrapped->parameters()) tensor.detach().normal_();
    DistributedDataParallel model(wrapped, world(), {.sync_batch_norm = true});
    expect_same_as_one_process(model, *plain, shared_noise(shape), labels(26, 3), global_batch, kExact);
  }
}

nn::Conv2d conv() { return nn::Conv2d(nn::Conv2dOptions(2, 2, 3).padding(1).bias(false)); }

TEST(SyncBatchNorm, TheExamplesModelMatchesOneProcess) {
  for (const auto& [type, tolerance] : {std::pair(at::kDouble, kExact), std::pair(at::kFloat, 1e-4)}) {
    for (const std::int64_t global_batch : {12, 8, 5}) {
      torch::manual_seed(1);
      Net wrapped(/*dropout=*/0);
      Net plain(/*dropout=*/0);
      wrapped.to(type);
      plain.to(type);
      DistributedDataParallel model(std::move(wrapped), world(), {.sync_batch_norm = true});
      expect_same_as_one_process(model, plain, shared_noise({26, 1, 28, 28}, type), labels(26, 10),
                                 global_batch, tolerance);
    }
  }
}

TEST(SyncBatchNorm, WorksInASequentialWithEveryOption) {
  const auto options = nn::BatchNormOptions(2);
  for (const nn::BatchNormOptions& variant :
       {options, nn::BatchNormOptions(options).affine(false),
        nn::BatchNormOptions(options).track_running_stats(false),
        nn::BatchNormOptions(options).momentum(std::nullopt).eps(0.1)}) {
    expect_exact(
        [&] {
          return nn::Sequential(conv(), nn::BatchNorm2d(variant), nn::Tanh(), conv(),
                                nn::BatchNorm2d(variant), nn::Flatten(), nn::Linear(32, 3));
        },
        {2, 4, 4});
  }
}

TEST(SyncBatchNorm, WorksInOneAndThreeDimensions) {
  expect_exact([] { return nn::Sequential(nn::BatchNorm1d(2), nn::Flatten(), nn::Linear(10, 3)); }, {2, 5});
  expect_exact([] { return nn::Sequential(nn::BatchNorm3d(2), nn::Flatten(), nn::Linear(16, 3)); },
               {2, 2, 2, 2});
  expect_exact(
      [] { return nn::Sequential(nn::Linear(4, 5), nn::Tanh(), nn::BatchNorm1d(5), nn::Linear(5, 3)); }, {4},
      {13, 19});
}

TEST(SyncBatchNorm, TheModuleSyncsUnaskedAndTakesOneValuePerChannel) {
  const auto around = [](auto layer) {
    return in_double(nn::Sequential(nn::Linear(4, 5), nn::Tanh(), layer, nn::Linear(5, 3)));
  };
  for (const std::optional<double> momentum : {std::optional(0.1), std::optional<double>()}) {
    const auto options = nn::BatchNormOptions(5).momentum(momentum);
    DistributedDataParallel model(around(SyncBatchNorm(options)), world());
    // On three ranks the shards have 2, 1 and 1 samples, and in the end 1, 1 and 0.
    expect_same_as_one_process(model, *around(nn::BatchNorm1d(options)), shared_noise({14, 4}), labels(14, 3),
                               4, 1e-8);
  }
}

TEST(SyncBatchNorm, TheModuleLeavesStockLayersLocal) {
  const nn::BatchNorm1d stock(2);
  DistributedDataParallel model(nn::Sequential(stock, SyncBatchNorm(2)), world());
  const at::Tensor own = shared_noise({world().size(), 4, 2}, at::kFloat)[world().rank()];
  model(on_device(own));
  EXPECT_TRUE(close(stock->running_mean, 0.1 * own.mean(0), 1e-5));
}

TEST(SyncBatchNorm, ABatchOfOneValueOrNoneLeavesNoNaN) {
  DistributedDataParallel model(SyncBatchNorm(2), world());
  const at::Tensor input = on_device(at::full({world().rank() == 0 ? 1 : 0, 2}, 10.0)).requires_grad_();
  world().set_batch_weight(static_cast<double>(input.size(0)));
  model(input).mean().backward();
  model(input.slice(0, 0, 0));
  EXPECT_TRUE(all_are(input.grad(), 0));
  EXPECT_TRUE(all_are(model.module().bias.grad(), 0.5));
  EXPECT_TRUE(all_are(model.module().running_mean, 1));
  EXPECT_TRUE(all_are(model.module().running_var, 1));
}

TEST(SyncBatchNorm, InGroupsMatchesOneProcessThatNormalisesEachGroup) {
  const auto make = [] {
    return in_double(nn::Sequential(nn::Linear(4, 3), nn::Tanh(), nn::BatchNorm1d(3)));
  };
  DistributedDataParallel model(make(), world(), {.sync_batch_norm = true, .sync_batch_norm_group = 2});
  nn::Sequential plain = copy_of(model, make());
  const nn::Sequential first_group = copy_of(model, make());
  const auto shard = [](int rank) { return shared_noise({2 + rank, 4}) + rank; };
  std::vector<at::Tensor> outputs;
  for (int rank = 0; rank < world().size(); rank += 2) {
    const at::Tensor input =
        rank + 1 < world().size() ? at::cat({shard(rank), shard(rank + 1)}) : shard(rank);
    outputs.push_back(plain->forward(input));
    if (rank == 0) first_group.ptr()->forward(input);
  }
  at::cat(outputs).exp().mean().backward();
  world().set_batch_weight(2 + world().rank());
  model(on_device(shard(world().rank()))).exp().mean().backward();
  EXPECT_TRUE(same_gradients(model.module(), *plain, 1e-8));
  EXPECT_TRUE(same_state(model.module(), *first_group, kExact));
}

TEST(SyncBatchNorm, KeepsTheStatisticsOfSmallTypesInFloat) {
  for (const auto type : {at::kBFloat16, at::kHalf}) {
    DistributedDataParallel model(nn::BatchNorm2d(nn::BatchNormOptions(2).momentum(1)), world(),
                                  {.sync_batch_norm = true});
    const at::Tensor all =
        (shared_noise({world().size(), 8, 2, 16, 16}) * 300).to(type);  // squares overflow half
    const at::Tensor input = on_device(all[world().rank()].clone()).requires_grad_();
    const at::Tensor output = model(input);
    output.backward(output.detach().exp());
    const at::Tensor exact = all.to(at::kDouble).flatten(0, 1).requires_grad_();
    const at::Tensor expected = in_double(nn::BatchNorm2d(2))(exact);
    expected.backward(expected.detach().exp());
    EXPECT_EQ(output.scalar_type(), type);
    EXPECT_TRUE(close(model.module().running_var, exact.var({0, 2, 3}), 1e-5)) << type;
    EXPECT_TRUE(close(input.grad(), exact.grad().view_as(all)[world().rank()], 0.05)) << type;
  }
}

TEST(SyncBatchNorm, LeavesInstanceNormLocal) {
  expect_exact([] { return nn::Sequential(conv(), nn::InstanceNorm2d(2), nn::Flatten(), nn::Linear(32, 3)); },
               {2, 4, 4});
}

TEST(SyncBatchNorm, KeepsTheVarianceWhenTheMeanIsLarge) {
  DistributedDataParallel model(nn::BatchNorm1d(nn::BatchNormOptions(1).momentum(1)), world(),
                                {.sync_batch_norm = true});
  const at::Tensor all = shared_noise({world().size(), 16, 1}) + 1000;
  model(on_device(all[world().rank()].to(at::kFloat)));
  EXPECT_TRUE(close(model.module().running_var, all.var().reshape(1), 1e-3));
}

TEST(SyncBatchNorm, EvaluationOnOneRankDoesNotCommunicate) {
  DistributedDataParallel model(nn::BatchNorm1d(nn::BatchNormOptions(2).track_running_stats(false)), world(),
                                {.sync_batch_norm = true});
  model.eval();
  const at::Tensor input = shared_noise({4, 2}, at::kFloat);
  if (world().rank() == 0) {
    EXPECT_TRUE(close(model(on_device(input)), nn::BatchNorm1d(2)(input), 1e-5));
  }
}

TEST(SyncBatchNorm, IsOffByDefaultAndThenAllRanksGetTheStatisticsOfRank0) {
  DistributedDataParallel model(nn::BatchNorm1d(nn::BatchNormOptions(2).momentum(1)), world());
  const at::Tensor all = shared_noise({world().size(), 4, 2}, at::kFloat);
  const at::Tensor output = model(on_device(all[world().rank()]));
  EXPECT_TRUE(close(output, nn::BatchNorm1d(2)(all[world().rank()]), 1e-5));
  output.sum().backward();
  EXPECT_TRUE(close(model.module().running_mean, all[0].mean(0), 1e-6));
}

}  // namespace
}  // namespace muster
