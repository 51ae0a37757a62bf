#pragma once

#include <cstdint>
#include <vector>

#include <torch/nn/module.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

// Ordinary LibTorch modules that give a score for each class. They draw their first weights from LibTorch's
// generator, and throw InputError for a wrong option.
namespace muster::models {

struct MlpOptions {
  /// The numbers in a sample, of any shape.
  std::int64_t inputs = 0;
  std::vector<std::int64_t> hidden = {256};
  std::int64_t classes = 0;
  /// After each hidden layer.
  double dropout = 0;
};

/// Linear layers named fc1, fc2 and so on, with ReLU between them.
class Mlp : public torch::nn::Module {
 public:
  explicit Mlp(const MlpOptions& options);
  at::Tensor forward(const at::Tensor& samples);

 private:
  double dropout_;
  std::vector<torch::nn::Linear> layers_;
};

struct SmallCnnOptions {
  std::int64_t channels = 1;
  std::int64_t height = 28;
  std::int64_t width = 28;
  std::int64_t classes = 10;
  /// Before the last layer.
  double dropout = 0.1;
};

/// conv1, bn1, conv2, bn2, fc1 and fc2: two 3x3 convolutions of 32 and 64 channels, each followed by batch
/// norm and pooling, and a hidden layer of 128.
class SmallCnn : public torch::nn::Module {
 public:
  explicit SmallCnn(const SmallCnnOptions& options = {});
  at::Tensor forward(const at::Tensor& images);

 private:
  SmallCnnOptions options_;
  torch::nn::Conv2d conv1_;
  torch::nn::BatchNorm2d bn1_;
  torch::nn::Conv2d conv2_;
  torch::nn::BatchNorm2d bn2_;
  torch::nn::Linear fc1_;
  torch::nn::Linear fc2_;
};

struct ResNetOptions {
  /// 18 or 50.
  int depth = 18;
  std::int64_t channels = 3;
  std::int64_t classes = 1000;
  /// Starts with a 3x3 convolution and no pooling, as is usual for CIFAR, and not by shrinking the image 4
  /// times.
  bool small_images = false;
  /// Has each block start as the identity, by a zero scale in its last batch norm.
  bool zero_init_residual = false;
};

/// ResNet with the names, the initialisation and the results of torchvision's. Its last layer is fc.
class ResNet : public torch::nn::Module {
 public:
  explicit ResNet(const ResNetOptions& options = {});
  at::Tensor forward(const at::Tensor& images);

 private:
  ResNetOptions options_;
  torch::nn::Conv2d conv1_;
  torch::nn::BatchNorm2d bn1_;
  std::vector<torch::nn::Sequential> stages_;
  torch::nn::Linear fc_{nullptr};
};

}  // namespace muster::models
