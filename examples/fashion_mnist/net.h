#pragma once

#include <torch/torch.h>

/// An ordinary LibTorch model: nothing in it knows of Muster.
struct Net : torch::nn::Module {
  explicit Net(double dropout = 0.1) : dropout_rate(dropout) {
    for (const torch::Tensor& weight : {conv1->weight, conv2->weight}) {
      weight.set_data(weight.to(torch::MemoryFormat::ChannelsLast));  // the faster layout on a CPU
    }
  }

  torch::Tensor forward(torch::Tensor x) {
    x = torch::max_pool2d(torch::relu(bn1(conv1(x))), 2);
    x = torch::max_pool2d(torch::relu(bn2(conv2(x))), 2);
    return fc2(torch::dropout(torch::relu(fc1(x.flatten(1))), dropout_rate, is_training()));
  }

  static torch::nn::Conv2d conv3x3(int in, int out) {
    return torch::nn::Conv2d(torch::nn::Conv2dOptions(in, out, 3).padding(1).bias(false));
  }

  double dropout_rate;
  torch::nn::Conv2d conv1 = register_module("conv1", conv3x3(1, 32));
  torch::nn::BatchNorm2d bn1 = register_module("bn1", torch::nn::BatchNorm2d(32));
  torch::nn::Conv2d conv2 = register_module("conv2", conv3x3(32, 64));
  torch::nn::BatchNorm2d bn2 = register_module("bn2", torch::nn::BatchNorm2d(64));
  torch::nn::Linear fc1 = register_module("fc1", torch::nn::Linear(64 * 7 * 7, 128));
  torch::nn::Linear fc2 = register_module("fc2", torch::nn::Linear(128, 10));
};
