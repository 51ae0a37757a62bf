#pragma once

#include <cstdint>
#include <string>

#include <c10/core/ScalarType.h>
#include <muster/communicator.h>

namespace muster::collectives::shm {

/// What a rank is about to do. Ranks compare theirs before they touch each other's data.
struct Call {
  enum class Kind { AllReduce, Broadcast, AllGather, Barrier, Allocate };
  static constexpr std::int64_t kPrivate = -1;

  Kind kind = Kind::Barrier;
  c10::ScalarType type = c10::kByte;
  std::int64_t elements = 0;
  ReduceOp op = ReduceOp::Sum;
  int root = 0;
  /// Where rank 0's tensor lies in the segment, if the tensors are shared.
  std::int64_t offset = kPrivate;

  bool operator==(const Call&) const = default;

  const char* name() const {
    constexpr const char* kNames[] = {"all_reduce", "broadcast", "all_gather", "barrier", "allocate"};
    return kNames[static_cast<int>(kind)];
  }

  /// For example "all_reduce (sum) of 10 Float".
  std::string describe() const {
    constexpr const char* kOps[] = {" (sum)", " (mean)", " (min)", " (max)"};
    std::string text = name();
    if (kind == Kind::AllReduce) text += kOps[static_cast<int>(op)];
    if (kind != Kind::Barrier) text += " of " + std::to_string(elements) + " " + c10::toString(type);
    if (kind == Kind::Broadcast) text += " from rank " + std::to_string(root);
    if (offset != kPrivate) text += " at byte " + std::to_string(offset) + " of the allocated memory";
    return text;
  }
};

}  // namespace muster::collectives::shm
