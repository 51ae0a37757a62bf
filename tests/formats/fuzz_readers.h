#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace muster::formats {

/// Gives `bytes` to each reader of a file that a run leaves. Any outcome but a result or an InputError is a
/// fault. Returns how many readers accepted them.
int feed_readers(std::string_view bytes);

/// A well-formed input for each.
std::vector<std::string> fuzzing_seeds();

}  // namespace muster::formats
