#include "formats/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include <muster/error.h>

#include "os/file_descriptor.h"

namespace muster::formats {

namespace fs = std::filesystem;

namespace {

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

}  // namespace

void throw_file_error(std::string_view action, const fs::path& path) {
  const int error = errno;
  const std::string message =
      "cannot " + std::string(action) + " " + path.string() + ": " + std::generic_category().message(error);
  for (const int lasting : {EACCES, EISDIR, ELOOP, ENAMETOOLONG, ENOTDIR, EPERM, EROFS}) {
    if (error == lasting) throw InputError(message);
  }
  throw Error(message);
}

std::string read_file(const fs::path& path) {
  const os::FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) throw_file_error("read", path);
  std::string bytes(status.st_size, '\0');
  std::size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t count = ::read(file.get(), bytes.data() + done, bytes.size() - done);
    if (count < 0 && errno != EINTR) throw_file_error("read", path);
    if (count == 0) break;
    if (count > 0) done += count;
  }
  bytes.resize(done);
  return bytes;
}

void create_folder(const fs::path& path) {
  std::error_code ignored;
  if (path.empty() || fs::is_directory(path, ignored)) return;
  if (!fs::exists(folder_of(path), ignored)) create_folder(path.parent_path());
  if (::mkdir(path.c_str(), 0777) != 0) {
    if (errno == ENOENT) errno = EPERM;  // the parent is there, but takes no new folders, like /proc
    if (errno != EEXIST) throw_file_error("create the folder", path);
    if (!fs::is_directory(path, ignored)) throw InputError(path.string() + " exists and is not a folder");
  }
  sync_folder(folder_of(path));
}

void write_file(const fs::path& path, std::string_view bytes) {
  const os::FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file || !os::write_all(file.get(), bytes) || ::fsync(file.get()) != 0) throw_file_error("write", path);
}

void sync_folder(const fs::path& path) {
  const os::FileDescriptor folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some network file systems answer EINVAL: they have no folder cache to write back.
  if (!folder || (::fsync(folder.get()) != 0 && errno != EINVAL)) throw_file_error("sync", path);
}

void rename_entry(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) throw_file_error("rename to", to);
  sync_folder(folder_of(to));
}

void replace_file(const fs::path& path, std::string_view bytes) {
  create_folder(folder_of(path));
  const fs::path aside = folder_of(path) / ("." + path.filename().string() + ".partial");
  try {
    write_file(aside, bytes);
    rename_entry(aside, path);
  } catch (const Error&) {
    ::unlink(aside.c_str());
    throw;
  }
}

}  // namespace muster::formats
