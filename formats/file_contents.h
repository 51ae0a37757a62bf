#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace muster::formats {

/// A file to be written without first being copied into one place: `head`, and then bytes that belong to
/// someone else.
struct FileContents {
  std::string head{};
  std::vector<std::string_view> rest{};
};

}  // namespace muster::formats
