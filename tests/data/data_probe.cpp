// Reads files that the Python tests have made:
//
//     data_probe images|masks LIST OUTPUT       saves what each line becomes, and prints the errors
//     data_probe stream|hoard READER FOLDER     trains for an epoch, and prints the last loss
#include <iostream>

#include <muster/muster.h>
#include <torch/torch.h>

namespace {

namespace fs = std::filesystem;
namespace transforms = muster::transforms;

void save_samples(muster::World& world, bool masks, const fs::path& list, const fs::path& output) {
  const auto read = [&](int channels) {
    return masks ? muster::read_mask_list(world, list, {.channels = channels})
                 : muster::read_image_list(world, list, {.channels = channels});
  };
  const muster::Dataset colour = read(3);
  const muster::Dataset grey = read(1);
  const std::map<std::string, transforms::Transform> steps = {
      {"plain", transforms::compose({})},
      {"smaller", transforms::resize({.size = {16, 20}})},
      {"larger", transforms::resize({.shorter_side = 100})},
      {"flipped", transforms::horizontal_flip({.probability = 1})}};
  muster::StateDict saved;
  for (std::int64_t index = 0; index < colour.size(); ++index) try {
      for (const auto& [name, step] : steps) {
        muster::Sample sample = colour.get(index);
        muster::Random random{0};
        step(sample, random);
        saved[c10::str(index, ".", name)] = masks ? sample.target : sample.data.permute({1, 2, 0});
      }
      saved[c10::str(index, ".grey")] = grey.get(index).data[0];
    } catch (const muster::InputError& error) {
      std::cout << error.what() << '\n';
    }
  muster::save_safetensors(output, saved);
}

muster::Dataset open_big(muster::World& world, const std::string& reader, const fs::path& folder) {
  if (reader == "idx") return muster::read_idx(folder / "images.gz", folder / "labels");
  if (reader == "images") return muster::read_image_folder(world, folder);
  return muster::read_tokens(folder / "tokens", {.context = 1 << 16, .token_bytes = 4});
}

// The class of a sample shows in its first values, and a window of tokens has one class throughout.
void train(muster::World& world, const muster::Dataset& dataset, bool hoard) {
  const auto first_values = [](muster::Sample& sample, muster::Random&) {
    sample.data = sample.data.select(0, 0).flatten().slice(0, 0, 1).gt(0).to(at::kFloat) - 0.5;
    sample.target = sample.target.flatten()[0].clone();
  };
  std::vector<muster::Sample> kept;
  for (std::int64_t index = 0; hoard && index < dataset.size(); ++index) kept.push_back(dataset.get(index));

  muster::DataLoader loader(dataset, world, {.global_batch = 16, .threads = 1, .transform = first_values});
  muster::DistributedDataParallel model(torch::nn::Linear(1, 2), world);
  torch::optim::SGD optimizer(model.parameters(), 1);
  double samples = 0;
  at::Tensor loss;
  for (const muster::Batch& batch : loader) {
    optimizer.zero_grad();
    loss = torch::cross_entropy_loss(model(batch.data), batch.target);
    loss.backward();
    optimizer.step();
    samples += batch.weight;
  }
  std::cout << samples << ' ' << loss.item<double>() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  muster::World world({.device = "cpu"});
  if (words.at(0) == "images" || words[0] == "masks") {
    save_samples(world, words[0] == "masks", words.at(1), words.at(2));
  } else {
    train(world, open_big(world, words.at(1), words.at(2)), words[0] == "hoard");
  }
} catch (...) {
  return muster::report_failure();
}
