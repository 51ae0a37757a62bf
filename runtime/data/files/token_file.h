#pragma once

#include <filesystem>

#include "runtime/data/files/data_file.h"

namespace muster::data {

struct TokenFile {
  DataFile file;  ///< the tokens alone
  int token_bytes;
};

/// `token_bytes` is 2, 4, or 0 if the user has not said. Throws InputError for a file of another kind.
TokenFile open_tokens(const std::filesystem::path& path, int token_bytes);

}  // namespace muster::data
