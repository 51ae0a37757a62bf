#pragma once

namespace muster {

/// The type in which float and double gradients travel between ranks. The smaller ones halve the traffic and
/// round the result. Float16 rounds less, but loses what is below 6e-8 and overflows above 65504.
enum class Compression { None, Float16, BFloat16 };

}  // namespace muster
