#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <muster/compression.h>
#include <muster/world.h>

#include "runtime/parallel/accumulation.h"
#include "runtime/parallel/bucket.h"

namespace muster::parallel {

struct ReducerOptions {
  std::int64_t bucket_bytes;
  Compression compression = Compression::None;
  /// Only every so many backward passes communicate.
  int passes_per_reduction = 1;
  /// Whether backward communicates on another channel too, as sync-BN does.
  bool shares_backward = false;
  /// Called at the end of each reduction.
  std::function<void()> on_reduced = [] {};

  /// Throws InputError for a wrong value. Returns a line that must be the same on all ranks.
  std::string checked() const;
};

/// Turns each rank's gradients into those of the global batch, while backward runs.
///
/// When a gradient is ready, it is weighted by the rank's share and moved into its bucket. Full buckets are
/// summed in the background. Their layout follows from the parameters alone and they start in index order, so
/// every step, on every rank and after every restart, adds the same numbers in the same order.
class Reducer {
 public:
  /// Collective.
  Reducer(std::vector<NamedTensor> parameters, const World& world, Communicator channel,
          ReducerOptions options);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  ~Reducer();

  /// While the result lives, backward passes only add up on this rank.
  std::shared_ptr<void> defer();

  /// Whether passes have added up that are still to be reduced.
  bool is_accumulating();

  /// Reduces what the parameters' `.grad` hold now. Collective.
  void reduce();

  /// To be called in a backward pass before it uses another channel.
  void agree_on_overlap();

 private:
  enum class Pass { None, Deferred, Reducing };
  // Whether buckets start while backward runs. NCCL can hang unless all ranks queue the operations of all
  // channels in one order, and a rank that leaves out a parameter starts its bucket late. So beside sync-BN
  // the hosts vote, once a pass, on whether none will. Beside another model, a wait for that vote could
  // itself be out of order.
  enum class Overlap { Always, ByVote, Never };
  struct Place {
    std::size_t bucket;
    std::size_t slot;
  };

  void make_buckets();
  void watch_arriving_gradients();
  void forget_zeroed();
  Overlap overlap() const;
  void vote_on_overlap(bool yes);
  void end_vote();
  void begin_pass();
  void on_gradient(std::size_t parameter);
  static void end_passes(int backward);
  void begin_reduction();
  void fill(std::size_t parameter);
  bool may_start_bucket() const;
  void start_full_buckets();
  void start_the_rest();
  void end_reduction();

  std::vector<NamedTensor> parameters_;
  const World& world_;
  Communicator channel_;
  ReducerOptions options_;
  std::vector<Bucket> buckets_;  // none in a world of one
  std::vector<Place> places_;    // by parameter
  std::vector<std::shared_ptr<void>> arrival_hooks_;
  std::shared_ptr<void> deferrals_ = std::make_shared<char>();  // its other owners are those that defer
  std::optional<Accumulation> accumulation_;

  Pass pass_ = Pass::None;
  std::atomic<int> backward_ = -1;  // the number of the backward() that the pass belongs to
  std::vector<bool> seen_;          // by parameter, in this pass
  double weight_ = 1;
  std::size_t started_ = 0;
  std::optional<Work> may_overlap_;
};

}  // namespace muster::parallel
