#include "launcher/agent/heartbeat.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <utility>

namespace muster::launcher {
namespace {

constexpr const char* kNoHeartbeat = "/dev/null";

bool has_room(const char* folder) {
  struct statvfs disk{};
  // A file system that has no limit gives zeros.
  return ::statvfs(folder, &disk) == 0 && (disk.f_blocks == 0 || disk.f_bavail > 0) &&
         (disk.f_files == 0 || disk.f_favail > 1);
}

}  // namespace

HeartbeatFolder::HeartbeatFolder() {
  for (const char* parent : std::initializer_list<const char*>{std::getenv("TMPDIR"), "/tmp", "/dev/shm"}) {
    if (!parent || *parent != '/' || !has_room(parent)) continue;
    std::string path = std::string(parent) + "/muster-heartbeats-XXXXXX";
    if (!::mkdtemp(path.data())) continue;
    path_ = std::move(path);
    // systemd-tmpfiles spares a folder that is locked, however old.
    lock_.reset(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    ::flock(lock_.get(), LOCK_SH | LOCK_NB);
    return;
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
