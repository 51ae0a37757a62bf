#include "launcher/agent/heartbeat.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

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

bool has_room(const char* folder) {
  struct statvfs disk{};
  // A file system that has no limit gives zeros.
  return ::statvfs(folder, &disk) == 0 && (disk.f_blocks == 0 || disk.f_bavail > 0) &&
         (disk.f_files == 0 || disk.f_favail > 1);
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
    if (!parent || *parent != '/' || !has_room(parent)) continue;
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

HeartbeatFile::~HeartbeatFile() {
  if (path_ != kNoHeartbeat) ::unlink(path_.c_str());
}

bool HeartbeatFile::was_touched() {
  struct stat file{};
  if (path_ == kNoHeartbeat || ::stat(path_.c_str(), &file) != 0) return false;
  const decltype(last_seen_) seen{file.st_ino, file.st_size, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
  return std::exchange(last_seen_, seen) != seen;
}

}  // namespace muster::launcher
