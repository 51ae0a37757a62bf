// muster-train, with a model and a transform of its own:
//
//     own_parts examples/configs/fashion_mnist.toml --set 'model={name="row_reader", width=128}'
#include <muster/registry.h>
#include <torch/torch.h>

namespace {

/// Reads an image row by row.
struct RowReader : torch::nn::Module {
  RowReader(std::int64_t row, std::int64_t width, std::int64_t classes)
      : gru(register_module("gru", torch::nn::GRU(torch::nn::GRUOptions(row, width).batch_first(true)))),
        head(register_module("head", torch::nn::Linear(width, classes))) {}

  torch::Tensor forward(const torch::Tensor& images) {
    return head(std::get<1>(gru(images.flatten(1, -2)))[0]);
  }

  torch::nn::GRU gru;
  torch::nn::Linear head;
};

}  // namespace

int main(int argc, char** argv) {
  muster::Registry registry = muster::built_in_registry();
  registry.models["row_reader"] = [](const muster::Config& config) {
    const int width = config.get<int>("width", 64, {.min = 1});
    return [width](const muster::DataShape& shape) {
      return muster::JobModel(std::make_shared<RowReader>(shape.sample.back(), width, shape.classes), "head");
    };
  };
  registry.transforms["dim"] = [](const muster::Config& config) {
    const auto most = config.get<double>("most", 0.3, {.min = 0, .max = 1});
    return [most](muster::Sample& sample, muster::Random& random) {
      sample.data = sample.data * (1 - most * random.uniform());
    };
  };
  return muster::train_main(argc, argv, registry);
}
