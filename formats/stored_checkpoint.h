#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/manifest.h"
#include "formats/storage.h"

// Reading checkpoints. Nothing here claims or changes a folder, so a job may be writing to it.
namespace muster::formats {

inline constexpr std::string_view kCheckpointsFolder = "checkpoints";
inline constexpr std::string_view kStepPrefix = "step-";

/// Is told that so many more bytes have been read or written, a megabyte at most. It may throw to give up.
using Progress = std::function<void(std::int64_t bytes)>;
using Warn = std::function<void(const std::string&)>;

/// One checkpoint on a disk. Only its manifest is in memory.
///
/// Its functions throw Malformed, with the checkpoint's path, only if it is damaged. A file that cannot be
/// read just now is an Error, and a newer format or a lacking permission a plain InputError.
class StoredCheckpoint {
 public:
  /// Reads the manifest, and checks that each file is there in its size.
  explicit StoredCheckpoint(std::filesystem::path path, Storage storage = Storage());

  const std::filesystem::path& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }

  /// Compares every file with its checksum, in constant memory.
  void verify(const Progress& progress = {}) const;

  /// One of the manifest's files, compared with its checksum.
  std::string read(const std::string& name, const Progress& progress = {}) const;

 private:
  std::int64_t size_of(const std::string& name) const;
  void check_digest(const std::string& name, const Digester& found) const;
  [[noreturn]] void throw_damaged(const std::string& problem) const;

  std::filesystem::path path_;
  Storage storage_;
  Manifest manifest_;
};

struct NewestCheckpoint {
  struct Damaged {
    std::int64_t step = 0;
    std::string problem;  ///< "PATH is damaged: ..."
  };

  std::optional<StoredCheckpoint> whole;
  std::vector<Damaged> damaged;  ///< those after it, the newest first
};

/// Verifies the step-N/ in `folder`, from the newest back to the first that is whole.
NewestCheckpoint find_newest_checkpoint(const std::filesystem::path& folder, const Progress& progress = {},
                                        Storage storage = Storage());

/// The verified checkpoint that a user means by `place`: that one, or the newest whole one of a run folder or
/// of its checkpoints/. Throws InputError if there is none.
StoredCheckpoint find_checkpoint(const std::filesystem::path& place, const Warn& warn,
                                 const Progress& progress = {}, Storage storage = Storage());

}  // namespace muster::formats
