#pragma once

#include <filesystem>

#include <muster/dataset.h>

namespace muster {

enum class Split { Train, Test };

/// Reads MNIST or Fashion-MNIST from its IDX files in `folder`, gzipped or not. A sample is a float image of
/// shape [1, 28, 28], from 0 to 1, and an int64 label from 0 to 9. Throws InputError, naming file and cause.
Dataset read_mnist(const std::filesystem::path& folder, Split split);

}  // namespace muster
