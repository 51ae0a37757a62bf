#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <muster/state_dict.h>

#include "formats/file_contents.h"

// Tensors to and from the bytes of a safetensors file.
namespace muster::checkpoint {

/// Throws InputError for a tensor that a file cannot hold.
void check_storable(const std::string& name, const at::Tensor& tensor);

/// The file, with no copy of a tensor that is contiguous and on the CPU. It points into what is added to
/// `packed`.
formats::FileContents lay_out(const StateDict& tensors, std::vector<at::Tensor>& packed);

std::string to_bytes(const StateDict& tensors);

/// The tensors own their memory. Throws formats::Malformed.
StateDict from_bytes(std::string_view bytes);

}  // namespace muster::checkpoint
