#include "launcher/agent/heartbeat.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <utility>

#include "os/host.h"

namespace muster::launcher {
namespace {

constexpr const char* kNoHeartbeat = "/dev/null";
/// A new folder looks abandoned until it is locked, so an agent that starts at the same time may remove it.
constexpr int kMostTries = 10;

/// The agent looks at the files with every pulse. If that waited for a file server, its lease would run out.
bool is_local(const struct statfs& disk) {
  constexpr unsigned kZfs = 0x2fc12fc1;
  constexpr auto kKinds = std::to_array<unsigned>(
      {TMPFS_MAGIC, EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, kZfs});
  return std::ranges::find(kKinds, static_cast<unsigned>(disk.f_type)) != kKinds.end();
}

bool is_suitable(const char* folder) {
  struct statfs disk{};
  // A file system that has no limit gives zeros.
  return ::statfs(folder, &disk) == 0 && is_local(disk) && (disk.f_blocks == 0 || disk.f_bavail > 0) &&
         (disk.f_files == 0 || disk.f_ffree > 1);
}

os::FileDescriptor open_folder(const std::filesystem::path& path) {
  return os::FileDescriptor(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

/// Removes this user's folders that no agent has locked.
void remove_abandoned(const char* parent, const std::string& prefix) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(parent, error); entry != end(entry);
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with(prefix)) continue;
    const os::FileDescriptor folder = open_folder(entry->path());
    struct stat file{};
    if (::fstat(folder.get(), &file) == 0 && file.st_uid == ::geteuid() &&
        ::flock(folder.get(), LOCK_EX | LOCK_NB) == 0) {
      std::filesystem::remove_all(entry->path(), error);
    }
  }
}

}  // namespace

HeartbeatFolder::HeartbeatFolder() {
  // Hosts may share a folder, and yet not see each other's locks.
  const std::string prefix =
      "muster-heartbeats-" + std::to_string(std::hash<std::string>()(os::host_identity())) + "-";
  for (const char* parent : std::initializer_list<const char*>{std::getenv("TMPDIR"), "/tmp", "/dev/shm"}) {
    if (!parent || *parent != '/' || !is_suitable(parent)) continue;
    remove_abandoned(parent, prefix);
    for (int tries = 0; tries < kMostTries; ++tries) {
      std::string path = std::string(parent) + "/" + prefix + "XXXXXX";
      if (!::mkdtemp(path.data())) break;
      // systemd-tmpfiles too spares a folder that is locked, however old.
      lock_ = open_folder(path);
      const bool is_contested = ::flock(lock_.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
      if (is_contested || ::access(path.c_str(), F_OK) != 0) continue;
      path_ = std::move(path);
      return;
    }
  }
}

HeartbeatFolder::~HeartbeatFolder() {
  lock_.reset();
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
}

std::string HeartbeatFolder::new_path() {
  return path_.empty() ? kNoHeartbeat : path_ + "/" + std::to_string(paths_given_++);
}

FileStamp stamp_of(const std::string& path) {
  struct stat file{};
  if (::stat(path.c_str(), &file) != 0) return {};
  return {file.st_ino, file.st_size, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
}

HeartbeatFile::~HeartbeatFile() {
  if (path_ != kNoHeartbeat) ::unlink(path_.c_str());
}

bool HeartbeatFile::was_touched() {
  const FileStamp seen = path_ == kNoHeartbeat ? FileStamp() : stamp_of(path_);
  return seen != FileStamp() && std::exchange(last_seen_, seen) != seen;
}

}  // namespace muster::launcher
