// A plain LibTorch loop that learns a rule from made-up points. The five marked lines make it distributed,
// and it still runs alone:
//
//     muster -np 4 plain_loop
#include <iostream>

#include <muster/muster.h>  // added
#include <torch/torch.h>

int main() {
  namespace nn = torch::nn;
  torch::manual_seed(1);
  const torch::Tensor points = torch::randn({1000, 2});
  const torch::Tensor inside = (points.square().sum(1) < 1.4).to(torch::kLong);
  nn::Sequential net(nn::Linear(2, 32), nn::BatchNorm1d(32), nn::ReLU(), nn::Linear(32, 2));

  muster::World world;                                                           // added
  muster::DistributedDataParallel model(net, world, {.sync_batch_norm = true});  // added
  muster::DataLoader batches({points, inside}, world, {.global_batch = 200});    // added
  torch::optim::SGD optimizer(net->parameters(), torch::optim::SGDOptions(0.1).momentum(0.9));

  for (int epoch = 0; epoch < 20; ++epoch) {
    for (const auto& batch : batches) {
      optimizer.zero_grad();
      torch::cross_entropy_loss(model(batch.data), batch.target).backward();
      optimizer.step();
    }
  }

  if (world.rank() != 0) return 0;  // added
  net->to(torch::kCPU);
  net->eval();
  const torch::Tensor logits = net->forward(points);
  std::cout << "loss " << torch::cross_entropy_loss(logits, inside).item<float>() << ", accuracy "
            << logits.argmax(1).eq(inside).to(torch::kFloat).mean().item<float>() << "\n";
}
