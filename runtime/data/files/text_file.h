#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "runtime/data/files/data_file.h"

namespace muster::data {

/// The text of a file, however an editor has saved it: UTF-16 becomes UTF-8, a byte order mark is dropped,
/// and lines end in '\n' alone. That takes a pass over the file, and a copy if more than the mark changes.
/// Throws InputError for a file that cannot be read or is no text.
DataFile open_text(const std::filesystem::path& path);

/// Gives `take` each line of such a text that is not blank, trimmed, and its number from 1.
void for_each_line(const std::filesystem::path& path,
                   const std::function<void(std::string_view line, std::int64_t number)>& take);

/// `text` without these characters at either end.
std::string_view trimmed(std::string_view text, std::string_view characters = " \t");

/// For ASCII's letters alone, whatever the locale.
std::string in_lower_case(std::string_view text);

}  // namespace muster::data
