#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace muster {

/// The one of `names` that `written` most likely is a slip or an abbreviation for, if any is near enough.
std::optional<std::string_view> closest_name(std::string_view written,
                                             std::span<const std::string_view> names);

/// A user's text, for a message of one line: in quotes, with control characters as \xNN, and cut if long.
std::string in_quotes(std::string_view text);

}  // namespace muster
