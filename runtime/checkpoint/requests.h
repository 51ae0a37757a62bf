#pragma once

#include <cstdint>
#include <future>
#include <mutex>
#include <utility>
#include <vector>

namespace muster::checkpoint {

/// Those on this rank who wait for a checkpoint that has not been begun. Thread-safe.
class Requests {
 public:
  using Askers = std::vector<std::promise<std::int64_t>>;

  std::future<std::int64_t> add() {
    const std::scoped_lock lock(mutex_);
    return askers_.emplace_back().get_future();
  }

  bool any() const {
    const std::scoped_lock lock(mutex_);
    return !askers_.empty();
  }

  Askers take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(askers_, {});
  }

 private:
  mutable std::mutex mutex_;
  Askers askers_;
};

}  // namespace muster::checkpoint
