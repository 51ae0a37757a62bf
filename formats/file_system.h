#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The system calls on which checkpoints rest, so that tests can fail, freeze or cut off any one of them. Each
// returns 0 or an errno.
namespace muster::formats {

class OpenFile {
 public:
  virtual ~OpenFile() = default;

  /// Both may do less than was asked. At the end of the file `count` is 0.
  virtual int read(std::span<char> buffer, std::size_t& count) = 0;
  virtual int write(std::string_view bytes, std::size_t& count) = 0;
  virtual int sync() = 0;
  /// flock, without waiting: exclusive if the file is open for writing. It lasts until the file is closed.
  virtual int lock() = 0;
};

struct FileStatus {
  enum class Kind { Missing, File, Folder, Other };
  Kind kind = Kind::Missing;
  std::int64_t bytes = 0;
};

/// Any thread may call it.
class FileSystem {
 public:
  using Path = std::filesystem::path;
  /// Create empties a file that exists. Overwrite needs one, and keeps its size.
  enum class Mode { Read, Create, Overwrite };

  virtual ~FileSystem() = default;

  /// Follows symbolic links.
  virtual int status(const Path& path, FileStatus& status) = 0;
  /// The absolute path without symbolic links.
  virtual int resolve(const Path& path, Path& resolved) = 0;
  virtual int list(const Path& folder, std::vector<std::string>& names) = 0;
  virtual int open(const Path& path, Mode mode, std::unique_ptr<OpenFile>& file) = 0;
  virtual int make_folder(const Path& path) = 0;
  virtual int sync_folder(const Path& path) = 0;
  virtual int rename(const Path& from, const Path& to) = 0;
  /// Removes a file, a symbolic link or an empty folder.
  virtual int remove(const Path& path) = 0;
};

/// The operating system's.
FileSystem& real_file_system();

}  // namespace muster::formats
