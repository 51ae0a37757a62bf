#pragma once

#include <cstdint>
#include <string>

#include <c10/core/ScalarType.h>
#include <muster/communicator.h>

namespace muster::collectives {

/// What a rank is about to do. It must be the same on all ranks.
struct Call {
  enum class Kind { AllReduce, Broadcast, AllGather, ReduceScatter, Barrier, Allocate };
  static constexpr std::int64_t kPrivate = -1;

  Kind kind = Kind::Barrier;
  c10::ScalarType type = c10::kByte;
  /// Of the input.
  std::int64_t elements = 0;
  /// To a back end, Mean is Sum: the caller divides.
  ReduceOp op = ReduceOp::Sum;
  int root = 0;
  bool over_nccl = false;
  /// For the shared-memory back end: where rank 0's input lies in the segment, if the inputs are shared.
  std::int64_t offset = kPrivate;

  bool operator==(const Call&) const = default;

  const char* name() const {
    constexpr const char* kNames[] = {"all_reduce",     "broadcast", "all_gather",
                                      "reduce_scatter", "barrier",   "allocate"};
    return kNames[static_cast<int>(kind)];
  }

  /// For example "all_reduce (sum) of 10 Float".
  std::string describe() const {
    constexpr const char* kOps[] = {" (sum)", " (mean)", " (min)", " (max)"};
    std::string text = name();
    if (kind == Kind::AllReduce || kind == Kind::ReduceScatter) text += kOps[static_cast<int>(op)];
    if (kind != Kind::Barrier) text += " of " + std::to_string(elements) + " " + c10::toString(type);
    if (kind == Kind::Broadcast) text += " from rank " + std::to_string(root);
    if (over_nccl) text += " on the GPU";
    if (offset != kPrivate) text += " at byte " + std::to_string(offset) + " of the allocated memory";
    return text;
  }
};

/// Throws Error, saying how, unless two ranks make the same call.
inline void check_agreement(int rank, const Call& call, int other_rank, const Call& other_call) {
  if (call == other_call) return;
  throw Error("the ranks disagree: rank " + std::to_string(rank) + " called " + call.describe() +
              " but rank " + std::to_string(other_rank) + " called " + other_call.describe());
}

}  // namespace muster::collectives
