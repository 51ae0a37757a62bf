#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/file_system.h"

namespace muster::formats {

/// Is shown a file's bytes as they pass, a few megabytes at most at a time.
using PieceObserver = std::function<void(std::string_view)>;

/// Whole operations on a FileSystem. They fail as throw_file_error does, with path and cause.
class Storage {
 public:
  using Path = std::filesystem::path;

  Storage() = default;
  explicit Storage(FileSystem& system) : system_(&system) {}

  /// For a call whose errno matters.
  FileSystem& system() const { return *system_; }

  /// Throws unless `error` is 0.
  static void check(int error, std::string_view action, const Path& path);

  /// Missing only if the file system says so. If it cannot tell, this throws.
  FileStatus status(const Path& path) const;
  bool exists(const Path& path) const { return status(path).kind != FileStatus::Kind::Missing; }
  bool is_folder(const Path& path) const { return status(path).kind == FileStatus::Kind::Folder; }
  Path resolve(const Path& path) const;

  /// Sorted.
  std::vector<std::string> list(const Path& folder) const;

  /// The N of the entries named <prefix>N, rising. "step-01" and "step-1.bak" are not among them.
  std::vector<std::int64_t> numbered(const Path& folder, std::string_view prefix) const;

  /// Reads the first `limit` bytes of a file, or all that it has.
  void scan(const Path& path, std::int64_t limit, const PieceObserver& observe) const;
  std::string read(const Path& path, std::int64_t limit, const PieceObserver& observe = {}) const;

  /// Throws InputError if a file of this size is larger than the machine's memory.
  static void check_fits_in_memory(const Path& path, std::int64_t bytes);

  /// Creates or overwrites a file, and syncs it. Its name is safe only once its folder has been synced.
  void write(const Path& path, std::span<const std::string_view> pieces,
             const PieceObserver& observe = {}) const;
  void write(const Path& path, std::string_view bytes) const { write(path, {&bytes, 1}); }

  /// Creates one new folder, without syncing.
  void make_folder(const Path& path) const;
  /// Creates a folder and its parents, unless they exist, and syncs them.
  void create_folders(const Path& path) const;
  void sync_folder(const Path& path) const;

  /// Renames, and syncs both folders.
  void rename(const Path& from, const Path& to) const;

  /// Removes as much as it can, and follows no symbolic link.
  void remove_quietly(const Path& path) const;

 private:
  FileSystem* system_ = &real_file_system();
};

/// 16 hexadecimal digits that no other call gives, in any process.
std::string unique_name();

}  // namespace muster::formats
