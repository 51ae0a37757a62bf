#include "collectives/shm/reduce.h"

#include <array>
#include <cstdint>
#include <type_traits>

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

// On x86-64 the loader picks the widest variant that the processor has. Elsewhere the compiler's own choice
// (NEON, on Arm) serves. Everything below is inlined, so that it is compiled for each variant.
#ifdef __x86_64__
#define MUSTER_FOR_EACH_VECTOR_WIDTH [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define MUSTER_FOR_EACH_VECTOR_WIDTH
#endif

namespace muster::collectives::shm {
namespace {

template <ReduceOp Op, typename T>
[[gnu::always_inline]] inline T combine(T a, T b) {
  if constexpr (Op == ReduceOp::Sum && std::is_integral_v<T>) {
    using Wrapping = std::make_unsigned_t<T>;
    return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  } else if constexpr (Op == ReduceOp::Sum) {
    return a + b;
  } else {
    const bool is_nan = b != b;  // NOLINT(misc-redundant-expression): unlike std::isnan, it suits integers
    return (is_nan || (Op == ReduceOp::Min ? b < a : a < b)) ? b : a;
  }
}

// With a fixed count, the loops become a few vector instructions each, and the block stays in registers.
template <typename T, typename Wide, ReduceOp Op, std::size_t Count>
[[gnu::always_inline]] inline void reduce_block(const Reduction& job, std::size_t at) {
  std::array<Wide, Count> block;
  const T* first = reinterpret_cast<const T*>(job.sources.front()) + at;
  for (std::size_t i = 0; i < Count; ++i) block[i] = first[i];
  for (const std::byte* source : job.sources.subspan(1)) {
    const T* next = reinterpret_cast<const T*>(source) + at;
    for (std::size_t i = 0; i < Count; ++i) block[i] = combine<Op, Wide>(block[i], next[i]);
  }
  for (std::byte* target : job.targets) {
    T* result = reinterpret_cast<T*>(target) + at;
    for (std::size_t i = 0; i < Count; ++i) result[i] = block[i];
  }
}

template <typename T, typename Wide, ReduceOp Op>
[[gnu::always_inline]] inline void reduce_range(const Reduction& job) {
  constexpr std::size_t kBlock = 256 / sizeof(Wide);
  std::size_t at = job.begin;
  for (; at + kBlock <= job.end; at += kBlock) reduce_block<T, Wide, Op, kBlock>(job, at);
  for (; at < job.end; ++at) reduce_block<T, Wide, Op, 1>(job, at);
}

template <typename T, typename Wide = T>
[[gnu::always_inline]] inline void reduce_as(const Reduction& job) {
  switch (job.op) {
    case ReduceOp::Min: return reduce_range<T, Wide, ReduceOp::Min>(job);
    case ReduceOp::Max: return reduce_range<T, Wide, ReduceOp::Max>(job);
    default: return reduce_range<T, Wide, ReduceOp::Sum>(job);
  }
}

MUSTER_FOR_EACH_VECTOR_WIDTH bool reduce_any(const Reduction& job) {
  switch (job.type) {
    case c10::kFloat: reduce_as<float>(job); return true;
    case c10::kDouble: reduce_as<double>(job); return true;
    case c10::kHalf: reduce_as<c10::Half, float>(job); return true;
    case c10::kBFloat16: reduce_as<c10::BFloat16, float>(job); return true;
    case c10::kChar: reduce_as<std::int8_t>(job); return true;
    case c10::kByte: reduce_as<std::uint8_t>(job); return true;
    case c10::kInt: reduce_as<std::int32_t>(job); return true;
    case c10::kLong: reduce_as<std::int64_t>(job); return true;
    default: return false;
  }
}

}  // namespace

void reduce(const Reduction& reduction) {
  if (!reduce_any(reduction))
    throw Error(std::string("cannot reduce the type ") + c10::toString(reduction.type));
}

}  // namespace muster::collectives::shm
