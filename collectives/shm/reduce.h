#pragma once

#include <cstddef>
#include <span>

#include <c10/core/ScalarType.h>
#include <muster/communicator.h>

namespace muster::collectives::shm {

/// A reduction of the elements from `begin` to `end` of several arrays.
struct Reduction {
  c10::ScalarType type;
  ReduceOp op;
  std::span<std::byte* const> sources;
  std::span<std::byte* const> targets;  ///< each gets the result; they may be the sources
  std::size_t begin;
  std::size_t end;
};

/// Combines each element as ((first + second) + third) + ..., so the result does not depend on how the range
/// is cut or on the instructions used. Half and bfloat16 are combined as float and rounded once. NaN wins in
/// Min and Max.
void reduce(const Reduction& reduction);

}  // namespace muster::collectives::shm
