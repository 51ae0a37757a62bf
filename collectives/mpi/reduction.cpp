// MPI's own operators serve only for sums of float and double. It has none for half and bfloat16, its minimum
// and maximum lose NaN, and its sums of bytes may saturate. The others are those of shared memory.
#include "collectives/mpi/reduction.h"

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <utility>

#include "collectives/mpi/library.h"
#include "collectives/shm/reduce.h"

namespace muster::collectives::mpi {
namespace {

using TypePair = std::pair<c10::ScalarType, MPI_Datatype>;

// Integers of 16 bits travel as those of 32, which leaves their two MPI types free to stand in.
const std::array<TypePair, 8> types = {{{c10::kFloat, MPI_FLOAT},
                                        {c10::kDouble, MPI_DOUBLE},
                                        {c10::kHalf, MPI_INT16_T},
                                        {c10::kBFloat16, MPI_UINT16_T},
                                        {c10::kChar, MPI_INT8_T},
                                        {c10::kByte, MPI_UINT8_T},
                                        {c10::kInt, MPI_INT32_T},
                                        {c10::kLong, MPI_INT64_T}}};

template <ReduceOp Op>
// NOLINTNEXTLINE(readability-non-const-parameter): the signature is MPI's
void combine_into(void* input, void* result, int* count, MPI_Datatype* type) {
  const std::array sources = {static_cast<std::byte*>(input), static_cast<std::byte*>(result)};
  shm::reduce({.type = std::ranges::find(types, *type, &TypePair::second)->first,
               .op = Op,
               .sources = sources,
               .targets = std::span(sources).last(1),
               .begin = 0,
               .end = static_cast<std::size_t>(*count)});
}

template <ReduceOp Op>
MPI_Op own_operator() {
  static MPI_Op made = MPI_OP_NULL;
  // Which of 0 and -0 is the least depends on their order, so MPI must take the same one on all ranks.
  constexpr int kCommutes = Op == ReduceOp::Sum ? 1 : 0;
  if (made == MPI_OP_NULL) check(MPI_Op_create(combine_into<Op>, kCommutes, &made));
  return made;
}

}  // namespace

Reduction reduction_for(const Call& call) {
  const auto* const pair = std::ranges::find(types, call.type, &TypePair::first);
  if (pair == types.end()) throw Error(std::string("cannot reduce the type ") + c10::toString(call.type));
  if (call.op == ReduceOp::Min) return {pair->second, own_operator<ReduceOp::Min>()};
  if (call.op == ReduceOp::Max) return {pair->second, own_operator<ReduceOp::Max>()};
  const bool built_in = call.type == c10::kFloat || call.type == c10::kDouble;
  return {pair->second, built_in ? MPI_SUM : own_operator<ReduceOp::Sum>()};
}

}  // namespace muster::collectives::mpi
