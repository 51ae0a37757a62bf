#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <muster/world.h>

namespace muster::parallel {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

/// Turns each rank's gradients into those of the global batch, while backward runs.
///
/// When a gradient is ready, one pass weights it by the rank's share and moves it into its bucket. Full
/// buckets are summed in the background. Their layout follows from the parameters alone and they start in
/// index order, so every step, on every rank and after every restart, adds the same numbers in the same
/// order.
class Reducer {
 public:
  /// Collective. `on_reduced` is called at the end of each backward pass.
  Reducer(const std::vector<NamedTensor>& parameters, const World& world, Communicator channel,
          std::int64_t bucket_bytes, std::function<void()> on_reduced);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  ~Reducer();

 private:
  struct Slot {
    NamedTensor parameter;
    at::Tensor gradient{};  // a view of the bucket, laid out like the parameter
    bool filled = false;
  };

  struct Bucket {
    std::vector<Slot> slots{};
    at::Tensor data{};
    at::Tensor used{};  // the end of `data`: for each slot, a number above zero if any rank had a gradient
    std::size_t filled = 0;
    std::optional<Work> reduction{};
  };

  static std::vector<Bucket> plan(const std::vector<NamedTensor>& parameters, std::int64_t bucket_bytes);
  void allocate(Bucket& bucket) const;
  void on_gradient(Bucket& bucket, Slot& slot);
  void fill(Bucket& bucket, Slot& slot) const;
  void start_full_buckets();
  void finish();

  const World& world_;
  Communicator channel_;
  std::function<void()> on_reduced_;
  std::vector<Bucket> buckets_;
  std::size_t started_ = 0;
  bool in_backward_ = false;
};

}  // namespace muster::parallel
