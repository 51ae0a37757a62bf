#include <cmath>
#include <utility>

#include <muster/dataset.h>
#include <muster/error.h>

#include "formats/manifest.h"
#include "runtime/data/order.h"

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

std::int64_t count_to_hold_out(std::int64_t samples, const HoldOutOptions& options) {
  if ((options.count == 0) == (options.fraction == 0))
    throw InputError("a validation split needs either a count or a fraction");
  if (options.count != 0) return options.count;
  if (options.fraction > 0 && options.fraction < 1)
    return std::llround(options.fraction * static_cast<double>(samples));
  throw InputError(c10::str("a validation split's fraction must be between 0 and 1, not ", options.fraction));
}

// `choice` is the numbers that say which samples the part has.
std::string fingerprint_of_part(const Dataset& whole, const std::vector<std::int64_t>& choice) {
  const std::string_view bytes(reinterpret_cast<const char*>(choice.data()),
                               choice.size() * sizeof(choice[0]));
  const std::string own = formats::FileDigest::of(bytes).xxh3_64;
  return formats::FileDigest::of(own + std::to_string(whole.size()) + ' ' + whole.fingerprint()).xxh3_64;
}

}  // namespace

Dataset::Dataset(std::int64_t size, std::function<Sample(std::int64_t)> get, std::vector<std::string> classes,
                 std::string fingerprint)
    : size_(size),
      get_(std::move(get)),
      classes_(std::make_shared<const std::vector<std::string>>(std::move(classes))),
      fingerprint_(std::move(fingerprint)) {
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

Dataset subset(const Dataset& dataset, std::vector<std::int64_t> indices) {
  for (const std::int64_t index : indices) {
    if (index < 0 || index >= dataset.size())
      throw InputError(c10::str("a dataset of ", dataset.size(), " has no sample ", index));
  }
  const auto chosen = std::make_shared<const std::vector<std::int64_t>>(std::move(indices));
  return {std::ssize(*chosen),
          [dataset, chosen](std::int64_t index) { return dataset.get((*chosen)[index]); }, dataset.classes(),
          fingerprint_of_part(dataset, *chosen)};
}

HoldOut hold_out(const Dataset& dataset, const HoldOutOptions& options) {
  constexpr std::uint64_t kStream = 0x686f6c64;  // not one of the loader's
  const std::int64_t count = count_to_hold_out(dataset.size(), options);
  if (count < 1 || count >= dataset.size()) {
    throw InputError(c10::str("cannot set ", count, " of ", dataset.size(),
                              " samples aside: training and validation need at least one each"));
  }
  const data::Shuffle order(dataset.size(), Random{kStream, options.seed});
  const auto part = [&](std::int64_t first, std::int64_t size) {
    const auto get = [dataset, order, first](std::int64_t index) {
      return dataset.get(order[first + index]);
    };
    // No subset starts at -1.
    return Dataset(size, get, dataset.classes(),
                   fingerprint_of_part(dataset, {-1, static_cast<std::int64_t>(options.seed), first, size}));
  };
  return {.train = part(count, dataset.size() - count), .validation = part(0, count)};
}

}  // namespace muster
