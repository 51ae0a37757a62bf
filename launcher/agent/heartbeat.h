#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <tuple>

#include "os/file_descriptor.h"

namespace muster::launcher {

/// Holds the heartbeat files of this host's ranks. It is made before the agent forks, and whichever of the
/// two processes ends removes it. If both are killed at once, the next agent on this host does.
class HeartbeatFolder {
 public:
  /// In the first of TMPDIR, /tmp and /dev/shm that is local and has room. If none is, the ranks' files are
  /// /dev/null.
  HeartbeatFolder();
  HeartbeatFolder(const HeartbeatFolder&) = delete;
  HeartbeatFolder& operator=(const HeartbeatFolder&) = delete;
  ~HeartbeatFolder();

  /// A path that no file has had.
  std::string new_path();

 private:
  std::string path_;
  os::FileDescriptor lock_;
  int paths_given_ = 0;
};

/// What changes when a file is touched, written or replaced: its inode, size and time of change.
using FileStamp = std::tuple<ino_t, off_t, std::int64_t, std::int64_t>;
/// Zeros if there is no such file.
FileStamp stamp_of(const std::string& path);

/// A file that a rank may create, touch, write or replace, to show that it gets on.
class HeartbeatFile {
 public:
  explicit HeartbeatFile(HeartbeatFolder& folder) : path_(folder.new_path()) {}
  HeartbeatFile(const HeartbeatFile&) = delete;
  HeartbeatFile& operator=(const HeartbeatFile&) = delete;
  ~HeartbeatFile();

  const std::string& path() const { return path_; }
  /// Since the last call.
  bool was_touched();

 private:
  std::string path_;
  FileStamp last_seen_{};
};

}  // namespace muster::launcher
