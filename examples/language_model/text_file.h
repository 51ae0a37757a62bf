#pragma once

#include <filesystem>
#include <string>

/// The text of a file, however an editor has saved it: UTF-16 becomes UTF-8, a byte order mark is dropped,
/// and lines end in '\n' alone. Throws muster::InputError for a file that cannot be read or is no text.
std::string read_text(const std::filesystem::path& path);
