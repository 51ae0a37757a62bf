#pragma once

#include <cstdint>
#include <initializer_list>

namespace muster {

/// A random stream (SplitMix64) that is a function of its key alone: the same on every rank, thread, platform
/// and release. It also serves as a generator for <random>.
class Random {
 public:
  using result_type = std::uint64_t;

  constexpr Random(std::initializer_list<std::uint64_t> key) {
    for (const std::uint64_t part : key) state_ = (*this)() ^ part;
    state_ = (*this)();
  }

  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return UINT64_MAX; }

  constexpr result_type operator()() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  /// From 0 up to, but not including, 1.
  constexpr double uniform() { return static_cast<double>((*this)() >> 11) * 0x1p-53; }
  /// A whole number from 0 up to, but not including, `count`, which must be positive.
  constexpr std::int64_t below(std::int64_t count) {
    return static_cast<std::int64_t>((*this)() % static_cast<std::uint64_t>(count));
  }

 private:
  std::uint64_t state_ = 0;
};

}  // namespace muster
