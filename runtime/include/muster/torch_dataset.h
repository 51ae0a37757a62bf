#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <muster/dataset.h>
#include <muster/error.h>

namespace muster {

namespace detail {

template <typename Example>
Sample to_sample(const Example& example) {
  if constexpr (requires { example.target; }) {
    return {example.data, example.target};
  } else {
    return {example.data};
  }
}

template <typename Example>
Sample only_sample(const std::vector<Example>& batch) {
  return to_sample(batch.at(0));
}

// A chain that ends in Stack gives one example with a row for each sample.
template <typename Example>
Sample only_sample(const Example& batch) {
  const Sample rows = to_sample(batch);
  return {rows.data[0], rows.target.defined() ? rows.target[0] : at::Tensor()};
}

}  // namespace detail

struct TorchDatasetOptions {
  /// Lets a loader's threads call the dataset at the same time. Otherwise they take turns.
  bool thread_safe = false;
};

/// Takes over a `torch::data` dataset whose examples are tensors, or a chain of `map` on one, with or without
/// Stack. It must give the same sample for an index each time, and not draw from LibTorch's generator: put
/// randomness into LoaderOptions::transform. Throws InputError if it has no size.
template <typename TorchDataset>
Dataset from_torch(TorchDataset dataset, const TorchDatasetOptions& options = {}) {
  const auto size = dataset.size();
  if (!size) throw InputError("a torch::data dataset needs a size, so that it can be shared out");
  return {static_cast<std::int64_t>(*size),
          [source = std::make_shared<TorchDataset>(std::move(dataset)), turn = std::make_shared<std::mutex>(),
           options](std::int64_t index) {
            std::unique_lock lock(*turn, std::defer_lock);
            if (!options.thread_safe) lock.lock();
            const std::vector<std::size_t> request = {static_cast<std::size_t>(index)};
            return detail::only_sample(source->get_batch(request));
          }};
}

}  // namespace muster
