#pragma once

#include <string>
#include <string_view>

#include <muster/state_dict.h>

// Tensors to and from the bytes of a safetensors file.
namespace muster::checkpoint {

std::string to_bytes(const StateDict& tensors);

/// The tensors own their memory. Throws formats::Malformed.
StateDict from_bytes(std::string_view bytes);

}  // namespace muster::checkpoint
