#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/manifest.h"
#include "os/file_descriptor.h"

namespace muster::formats {

/// A checkpoint in memory.
struct Snapshot {
  Manifest manifest;
  std::map<std::string, std::string> files;  ///< the contents of each file that the manifest lists

  /// Adds a file, and its digest to the manifest.
  void add(const std::string& name, std::string contents);
};

/// A folder of checkpoints, step-N/ each. A folder of that name is always whole: it is written under a hidden
/// name and renamed, and renamed again before it is deleted.
class CheckpointFolder {
 public:
  /// Creates the folder, locks it against other processes, and clears what a crash left half done.
  explicit CheckpointFolder(std::filesystem::path path);

  std::filesystem::path path_of(std::int64_t step) const;

  /// The steps that have a checkpoint, rising.
  std::vector<std::int64_t> steps() const;

  /// The newest checkpoint that is whole, or nothing if the folder has no checkpoints. Newer, damaged ones
  /// are reported and renamed to damaged-step-N. If all are damaged, throws InputError and changes nothing.
  std::optional<Snapshot> read_newest(const std::function<void(const std::string&)>& warn);

  /// Adds a checkpoint, which must be newer than all others. If this throws, the others are untouched.
  void commit(const Snapshot& snapshot);

  /// Deletes all but the newest `keep`.
  void prune(std::size_t keep);

 private:
  Snapshot read(std::int64_t step) const;
  std::filesystem::path set_aside(std::int64_t step);
  std::filesystem::path hidden_path_of(std::int64_t step) const;

  std::filesystem::path path_;
  os::FileDescriptor lock_;
};

}  // namespace muster::formats
