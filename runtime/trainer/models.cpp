#include <array>
#include <string>
#include <utility>

#include <muster/error.h>
#include <muster/models.h>
#include <torch/nn/init.h>

namespace muster::models {
namespace {

namespace nn = torch::nn;

void require_at_least(std::int64_t least, const char* name, std::int64_t value) {
  if (value < least)
    throw InputError(c10::str("a model's ", name, " must be at least ", least, ", not ", value));
}

double checked_dropout(double rate) {
  if (rate >= 0 && rate < 1) return rate;
  throw InputError(c10::str("dropout must be at least 0 and below 1, not ", rate));
}

SmallCnnOptions checked(const SmallCnnOptions& options) {
  require_at_least(1, "channels", options.channels);
  require_at_least(4, "height", options.height);
  require_at_least(4, "width", options.width);
  require_at_least(1, "classes", options.classes);
  checked_dropout(options.dropout);
  return options;
}

ResNetOptions checked(const ResNetOptions& options) {
  if (options.depth != 18 && options.depth != 50) {
    throw InputError(c10::str("a ResNet's depth must be 18 or 50, not ", options.depth));
  }
  require_at_least(1, "channels", options.channels);
  require_at_least(1, "classes", options.classes);
  return options;
}

nn::Conv2d convolution(std::int64_t in, std::int64_t out, std::int64_t kernel, std::int64_t stride = 1) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, kernel).stride(stride).padding(kernel / 2).bias(false));
}

/// Two 3x3 convolutions, or a bottleneck of three that widens fourfold, beside a shortcut.
class ResidualBlock : public nn::Module {
 public:
  ResidualBlock(const ResNetOptions& options, std::int64_t in, std::int64_t width, std::int64_t stride) {
    if (options.depth == 18) {
      add_layer(convolution(in, width, 3, stride));
      add_layer(convolution(width, width, 3));
    } else {
      add_layer(convolution(in, width, 1));
      add_layer(convolution(width, width, 3, stride));
      add_layer(convolution(width, 4 * width, 1));
    }
    if (options.zero_init_residual) nn::init::zeros_(layers_.back().second->weight);
    if (stride == 1 && in == channels()) return;
    downsample_ = register_module(
        "downsample", nn::Sequential(convolution(in, channels(), 1, stride), nn::BatchNorm2d(channels())));
  }

  std::int64_t channels() const { return layers_.back().first->options.out_channels(); }

  at::Tensor forward(const at::Tensor& input) {
    at::Tensor x = input;
    for (auto& layer : layers_) {
      x = layer.second(layer.first(x));
      if (&layer != &layers_.back()) x.relu_();
    }
    return x.add_(downsample_ ? downsample_->forward(input) : input).relu_();
  }

 private:
  void add_layer(const nn::Conv2d& conv) {
    const std::string number = std::to_string(layers_.size() + 1);
    register_module("conv" + number, conv);
    layers_.emplace_back(conv, register_module("bn" + number, nn::BatchNorm2d(conv->options.out_channels())));
  }

  std::vector<std::pair<nn::Conv2d, nn::BatchNorm2d>> layers_;
  nn::Sequential downsample_{nullptr};
};

}  // namespace

Mlp::Mlp(const MlpOptions& options) : dropout_(checked_dropout(options.dropout)) {
  std::int64_t in = options.inputs;
  require_at_least(1, "inputs", in);
  const auto add_layer = [&](const char* name, std::int64_t out) {
    require_at_least(1, name, out);
    layers_.emplace_back(register_module(c10::str("fc", layers_.size() + 1), nn::Linear(in, out)));
    in = out;
  };
  for (const std::int64_t size : options.hidden) add_layer("hidden sizes", size);
  add_layer("classes", options.classes);
}

at::Tensor Mlp::forward(const at::Tensor& samples) {
  at::Tensor x = samples.reshape({samples.size(0), -1});
  for (std::size_t i = 0; i + 1 < layers_.size(); ++i) {
    x = at::dropout(at::relu(layers_[i](x)), dropout_, is_training());
  }
  return layers_.back()(x);
}

SmallCnn::SmallCnn(const SmallCnnOptions& options)
    : options_(checked(options)),
      conv1_(register_module("conv1", convolution(options.channels, 32, 3))),
      bn1_(register_module("bn1", nn::BatchNorm2d(32))),
      conv2_(register_module("conv2", convolution(32, 64, 3))),
      bn2_(register_module("bn2", nn::BatchNorm2d(64))),
      fc1_(register_module("fc1", nn::Linear(64 * (options.height / 4) * (options.width / 4), 128))),
      fc2_(register_module("fc2", nn::Linear(128, options.classes))) {}

at::Tensor SmallCnn::forward(const at::Tensor& images) {
  at::Tensor x = at::max_pool2d(at::relu(bn1_(conv1_(images))), 2);
  x = at::max_pool2d(at::relu(bn2_(conv2_(x))), 2);
  return fc2_(at::dropout(at::relu(fc1_(x.flatten(1))), options_.dropout, is_training()));
}

ResNet::ResNet(const ResNetOptions& options)
    : options_(checked(options)),
      conv1_(register_module("conv1", options.small_images ? convolution(options.channels, 64, 3)
                                                           : convolution(options.channels, 64, 7, 2))),
      bn1_(register_module("bn1", nn::BatchNorm2d(64))) {
  std::int64_t channels = 64;
  for (const int blocks : options.depth == 18 ? std::array{2, 2, 2, 2} : std::array{3, 4, 6, 3}) {
    const std::int64_t width = std::int64_t{64} << stages_.size();
    nn::Sequential stage;
    for (int i = 0; i < blocks; ++i) {
      const auto block =
          std::make_shared<ResidualBlock>(options, channels, width, i == 0 && width > 64 ? 2 : 1);
      channels = block->channels();
      stage->push_back(block);
    }
    stages_.emplace_back(register_module(c10::str("layer", stages_.size() + 1), stage));
  }
  fc_ = register_module("fc", nn::Linear(channels, options.classes));
  for (const at::Tensor& weight : parameters()) {
    if (weight.dim() == 4) nn::init::kaiming_normal_(weight, 0, torch::kFanOut, torch::kReLU);
  }
}

at::Tensor ResNet::forward(const at::Tensor& images) {
  at::Tensor x = bn1_(conv1_(images)).relu_();
  if (!options_.small_images) x = at::max_pool2d(x, 3, 2, 1);
  for (nn::Sequential& stage : stages_) x = stage->forward(x);
  return fc_(x.mean({2, 3}));
}

}  // namespace muster::models
