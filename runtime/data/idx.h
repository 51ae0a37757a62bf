#pragma once

#include <filesystem>

#include <ATen/core/Tensor.h>

namespace muster::data {

/// Reads an IDX file of unsigned bytes, gzipped or not. Throws InputError, naming file and cause.
at::Tensor read_idx(const std::filesystem::path& path);

}  // namespace muster::data
