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
    nn::Sequential wrapped = make();
    nn::Sequential plain = make();
    for (nn::Sequential model : {wrapped, plain}) {
      for (const at::Tensor& tensor : model->parameters())
        tensor.set_data(at::randn_like(tensor, at::kDouble));
      for (const at::Tensor& tensor : model->buffers()) {
        if (tensor.is_floating_point()) tensor.set_data(tensor.to(at::kDouble));
      }
    }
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

TEST(SyncBatchNorm, LeavesInstanceNormLocal) {
  expect_exact([] { return nn::Sequential(conv(), nn::InstanceNorm2d(2), nn::Flatten(), nn::Linear(32, 3)); },
               {2, 4, 4});
}

TEST(SyncBatchNorm, KeepsTheVarianceWhenTheMeanIsLarge) {
  DistributedDataParallel model(nn::BatchNorm1d(nn::BatchNormOptions(1).momentum(1)), world(),
                                {.sync_batch_norm = true});
  const at::Tensor all = shared_noise({world().size(), 16, 1}) + 1000;
  model(all[world().rank()].to(at::kFloat));
  EXPECT_TRUE(close(model.module().running_var, all.var().reshape(1), 1e-3));
}

TEST(SyncBatchNorm, EvaluationOnOneRankDoesNotCommunicate) {
  DistributedDataParallel model(nn::BatchNorm1d(nn::BatchNormOptions(2).track_running_stats(false)), world(),
                                {.sync_batch_norm = true});
  model.eval();
  const at::Tensor input = shared_noise({4, 2}, at::kFloat);
  if (world().rank() == 0) {
    EXPECT_TRUE(close(model(input), nn::BatchNorm1d(2)(input)));
  }
}

TEST(SyncBatchNorm, IsOffByDefaultAndThenAllRanksGetTheStatisticsOfRank0) {
  DistributedDataParallel model(nn::BatchNorm1d(nn::BatchNormOptions(2).momentum(1)), world());
  const at::Tensor all = shared_noise({world().size(), 4, 2}, at::kFloat);
  const at::Tensor output = model(all[world().rank()]);
  EXPECT_TRUE(close(output, nn::BatchNorm1d(2)(all[world().rank()])));
  output.sum().backward();
  EXPECT_TRUE(close(model.module().running_mean, all[0].mean(0), 1e-6));
}

}  // namespace
}  // namespace muster
