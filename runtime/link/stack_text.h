#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

/// Makes a stack fit for people to read.
namespace muster::link {

/// One line for each function that the `addresses` of this process lie in, innermost first, up to main(). The
/// first call reads the symbols of all libraries. Use it on one thread.
std::vector<std::string> name_frames(std::span<void* const> addresses);

/// Numbers and indents the frames, folds recursion, and leaves out the middle of what is still too long.
std::string list_frames(const std::vector<std::string>& frames);

/// Cuts a demangled name to kLongestName, first by dropping what is most deeply nested in its brackets.
std::string shorten_name(std::string name);

inline constexpr std::size_t kLongestName = 160;

}  // namespace muster::link
