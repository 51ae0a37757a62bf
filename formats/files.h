#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// The file operations on which a run's safety rests. Each has reached the disk when it returns, and throws
// Error, with path and cause, if it fails.
namespace muster::formats {

/// Throws an Error that reads "cannot <action> <path>: <the cause in errno>". It is an InputError if the path
/// is at fault.
[[noreturn]] void throw_file_error(std::string_view action, const std::filesystem::path& path);

std::string read_file(const std::filesystem::path& path);

/// Creates a folder and its parents, unless they exist.
void create_folder(const std::filesystem::path& path);

/// Creates or overwrites a file. Its name is safe only once its folder has been synced.
void write_file(const std::filesystem::path& path, std::string_view bytes);

void sync_folder(const std::filesystem::path& path);

/// Renames within one folder.
void rename_entry(const std::filesystem::path& from, const std::filesystem::path& to);

/// Writes aside and renames: after a crash the file is the old one or the new one, whole.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace muster::formats
