#include <string>

#include <ATen/ATen.h>
#include <muster/error.h>
#include <muster/readers.h>

#include "runtime/data/idx.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kSide = 28;
constexpr std::int64_t kClasses = 10;

// Some archivers, and some mirrors, name the files "train-images.idx3-ubyte".
fs::path find_idx_file(const fs::path& folder, const std::string& stem, const std::string& kind) {
  const std::string usual = stem + "-" + kind;
  const std::string dotted = stem + "." + kind;
  std::error_code ignored;
  for (const std::string& name : {usual, usual + ".gz", dotted, dotted + ".gz"}) {
    if (fs::is_regular_file(folder / name, ignored)) return folder / name;
  }
  if (!fs::is_directory(folder, ignored)) throw InputError("there is no data folder " + folder.string());
  throw InputError((folder / usual).string() + " is missing, with or without .gz");
}

}  // namespace

Dataset read_mnist(const fs::path& folder, Split split) {
  const std::string prefix = split == Split::Train ? "train" : "t10k";
  const std::string image_file = find_idx_file(folder, prefix + "-images", "idx3-ubyte");
  const std::string label_file = find_idx_file(folder, prefix + "-labels", "idx1-ubyte");
  const at::Tensor images = data::read_idx(image_file);
  if (images.dim() != 3 || images.size(1) != kSide || images.size(2) != kSide) {
    throw InputError(c10::str(image_file, " has the shape ", images.sizes(), ", not that of 28x28 images"));
  }
  const at::Tensor label_bytes = data::read_idx(label_file);
  if (label_bytes.dim() != 1 || label_bytes.size(0) != images.size(0)) {
    throw InputError(c10::str(label_file, " has the shape ", label_bytes.sizes(),
                              ", not a label for each of ", images.size(0), " images"));
  }
  const at::Tensor labels = label_bytes.to(at::kLong);
  if (const auto highest = labels.max().item<std::int64_t>(); highest >= kClasses) {
    throw InputError(c10::str(label_file, " has the label ", highest, ", but the classes are 0 to 9"));
  }
  return {images.size(0), [images, labels](std::int64_t index) {
            return Sample{images.narrow(0, index, 1).to(at::kFloat).div_(255), labels[index]};
          }};
}

}  // namespace muster
