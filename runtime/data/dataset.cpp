#include <utility>

#include <muster/dataset.h>
#include <muster/error.h>

namespace muster {
namespace {

std::int64_t rows_of(const at::Tensor& data, const at::Tensor& targets) {
  if (!data.defined() || data.dim() == 0)
    throw InputError("a dataset needs a tensor with a row for each sample");
  if (targets.defined() && (targets.dim() == 0 || targets.size(0) != data.size(0))) {
    throw InputError(
        c10::str("a dataset of ", data.size(0), " samples cannot have targets of shape ", targets.sizes()));
  }
  return data.size(0);
}

}  // namespace

Dataset::Dataset(std::int64_t size, std::function<Sample(std::int64_t)> get)
    : size_(size), get_(std::move(get)) {
  if (size_ < 0 || !get_) throw InputError("a dataset needs a size of at least 0, and a function");
}

Dataset::Dataset(const at::Tensor& data, const at::Tensor& targets)
    : Dataset(rows_of(data, targets), [data, targets](std::int64_t index) {
        return Sample{data[index], targets.defined() ? targets[index] : at::Tensor()};
      }) {}

Sample Dataset::get(std::int64_t index) const {
  if (index < 0 || index >= size_) throw Error(c10::str("a dataset of ", size_, " has no sample ", index));
  return get_(index);
}

}  // namespace muster
