#pragma once

#include <torch/torch.h>

// An ordinary LibTorch model: nothing in it knows of Muster.

inline constexpr std::int64_t kHeadWidth = 16;

/// Causal self-attention, then a two-layer perceptron, each beside a residual path.
struct Block : torch::nn::Module {
  explicit Block(std::int64_t features) : width(features) {}

  torch::Tensor forward(torch::Tensor x) {
    // Queries, keys and values, each as [passage, head, position, feature].
    const auto qkv = project(norm1(x)).unflatten(-1, {3, -1, kHeadWidth}).permute({2, 0, 3, 1, 4}).unbind();
    const torch::Tensor attended =
        torch::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0, /*is_causal=*/true);
    x = x + dropout(merge(attended.transpose(1, 2).flatten(2)));
    return x + dropout(narrow(torch::gelu(widen(norm2(x)))));
  }

  std::int64_t width;
  torch::nn::LayerNorm norm1 = register_module("norm1", torch::nn::LayerNorm(std::vector{width}));
  torch::nn::Linear project = register_module("project", torch::nn::Linear(width, 3 * width));
  torch::nn::Linear merge = register_module("merge", torch::nn::Linear(width, width));
  torch::nn::LayerNorm norm2 = register_module("norm2", torch::nn::LayerNorm(std::vector{width}));
  torch::nn::Linear widen = register_module("widen", torch::nn::Linear(width, 4 * width));
  torch::nn::Linear narrow = register_module("narrow", torch::nn::Linear(4 * width, width));
  torch::nn::Dropout dropout = register_module("dropout", torch::nn::Dropout(0.1));
};

/// Takes passages of bytes, and gives the logits of the byte that follows each position.
struct Transformer : torch::nn::Module {
  Transformer(std::int64_t context, std::int64_t layers, std::int64_t heads) : width(heads * kHeadWidth) {
    positions = register_parameter("positions", torch::empty({context, width}));
    for (std::int64_t i = 0; i < layers; ++i) blocks->push_back(Block(width));
    // As GPT-2 starts. With LibTorch's larger defaults, the blocks would drown the embedding.
    for (const auto& item : named_parameters()) {
      if (item->dim() > 1) torch::nn::init::normal_(*item, 0, 0.02);
      if (item.key().ends_with("bias")) torch::nn::init::zeros_(*item);
    }
  }

  torch::Tensor forward(const torch::Tensor& bytes) {
    const torch::Tensor x = torch::embedding(embedding, bytes) + positions;
    return torch::linear(norm(blocks->forward(x)), embedding);  // the output layer is tied to the embedding
  }

  std::int64_t width;
  torch::Tensor embedding = register_parameter("embedding", torch::empty({256, width}));
  torch::Tensor positions;
  torch::nn::Sequential blocks = register_module("blocks", torch::nn::Sequential());
  torch::nn::LayerNorm norm = register_module("norm", torch::nn::LayerNorm(std::vector{width}));
};
