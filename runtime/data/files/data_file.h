#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "os/file_descriptor.h"

namespace muster::data {

/// A regular file that any number of threads read in pieces. It is not mapped, so a file that shrinks or a
/// disk that fails gives an error and not SIGBUS.
class DataFile {
 public:
  /// Throws InputError if there is no such file.
  explicit DataFile(const std::filesystem::path& path);
  /// An empty file for a readable copy of `original`, whose name it bears in errors. It lies in memory if
  /// `expected_size` is small, and otherwise in TMPDIR. It is gone once closed, also after a crash.
  static DataFile for_copy_of(const DataFile& original, std::int64_t expected_size);

  const std::string& name() const { return name_; }
  std::int64_t size() const { return size_; }

  /// Fills `target` with exactly `count` bytes.
  void read(std::int64_t offset, std::int64_t count, void* target) const;
  /// Fewer than `count` bytes only at the end of the file.
  std::string read_up_to(std::int64_t offset, std::int64_t count) const;

  /// Has the file begin `count` bytes later.
  void drop_front(std::int64_t count);
  /// For a copy.
  void append(std::string_view bytes);

  /// Throws an InputError that reads "<name> <problem>".
  [[noreturn]] void fail(const std::string& problem) const;

 private:
  DataFile(std::string name, os::FileDescriptor file);

  std::string name_;
  os::FileDescriptor file_;
  std::int64_t start_ = 0;
  std::int64_t size_ = 0;
};

/// What a pass over a whole file reads at a time.
inline constexpr std::int64_t kPieceBytes = 1 << 20;

/// Throws "cannot read <path>: <cause>": an InputError if the path is at fault, and otherwise an Error, after
/// which the job may be restarted.
[[noreturn]] void throw_read_error(const std::filesystem::path& path, int error);

/// Throws InputError if a dataset's folder is not there.
void require_folder(const std::filesystem::path& folder);

}  // namespace muster::data
