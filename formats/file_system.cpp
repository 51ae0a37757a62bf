#include "formats/file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "os/file_descriptor.h"

namespace muster::formats {
namespace {

int error_of(ssize_t result) { return result < 0 ? errno : 0; }

class RealFile final : public OpenFile {
 public:
  RealFile(os::FileDescriptor file, bool writable) : file_(std::move(file)), writable_(writable) {}

  int read(std::span<char> buffer, std::size_t& count) override {
    return counted(TEMP_FAILURE_RETRY(::read(file_.get(), buffer.data(), buffer.size())), count);
  }

  int write(std::string_view bytes, std::size_t& count) override {
    return counted(TEMP_FAILURE_RETRY(::write(file_.get(), bytes.data(), bytes.size())), count);
  }

  int sync() override { return error_of(TEMP_FAILURE_RETRY(::fsync(file_.get()))); }

  int lock() override { return error_of(::flock(file_.get(), (writable_ ? LOCK_EX : LOCK_SH) | LOCK_NB)); }

 private:
  static int counted(ssize_t result, std::size_t& count) {
    count = result < 0 ? 0 : result;
    return error_of(result);
  }

  os::FileDescriptor file_;
  bool writable_;
};

class RealFileSystem final : public FileSystem {
 public:
  int status(const Path& path, FileStatus& status) override {
    struct stat found{};
    if (::stat(path.c_str(), &found) != 0) return errno;
    status = {.kind = FileStatus::Kind::Other, .bytes = found.st_size};
    if (S_ISREG(found.st_mode)) status.kind = FileStatus::Kind::File;
    if (S_ISDIR(found.st_mode)) status.kind = FileStatus::Kind::Folder;
    return 0;
  }

  int resolve(const Path& path, Path& resolved) override {
    std::error_code error;
    resolved = std::filesystem::canonical(path, error);
    return error.value();
  }

  int list(const Path& folder, std::vector<std::string>& names) override {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    return error.value();
  }

  int open(const Path& path, Mode mode, std::unique_ptr<OpenFile>& file) override {
    int flags = O_CLOEXEC | O_NONBLOCK;  // or a FIFO would wait for its other end
    flags |= mode == Mode::Read ? O_RDONLY : O_WRONLY;
    if (mode == Mode::Create) flags |= O_CREAT | O_TRUNC;
    os::FileDescriptor opened(::open(path.c_str(), flags, 0666));
    if (!opened) return errno;
    file = std::make_unique<RealFile>(std::move(opened), mode != Mode::Read);
    return 0;
  }

  int make_folder(const Path& path) override { return error_of(::mkdir(path.c_str(), 0777)); }

  int sync_folder(const Path& path) override {
    const os::FileDescriptor folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder) return errno;
    // Some network file systems answer EINVAL: they have no folder cache to write back.
    return TEMP_FAILURE_RETRY(::fsync(folder.get())) == 0 || errno == EINVAL ? 0 : errno;
  }

  int rename(const Path& from, const Path& to) override {
    return error_of(::rename(from.c_str(), to.c_str()));
  }

  int remove(const Path& path) override { return error_of(std::remove(path.c_str())); }
};

}  // namespace

FileSystem& real_file_system() {
  // Never destroyed, since a thread may still be saving while the process exits.
  static auto* const file_system = new RealFileSystem;
  return *file_system;
}

}  // namespace muster::formats
