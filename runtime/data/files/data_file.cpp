#include "runtime/data/files/data_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include <muster/error.h>

#include "formats/files.h"

namespace muster::data {
namespace {

namespace fs = std::filesystem;

// Enough for MNIST, which so needs no writable folder.
constexpr std::int64_t kMaxCopyInMemory = std::int64_t{64} << 20;

fs::path temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen && *chosen != '\0' ? chosen : "/tmp";
}

// O_TMPFILE would do this in one step, but NFS and Lustre lack it.
os::FileDescriptor nameless_file() {
  std::string name = temporary_folder() / "muster-data-XXXXXX";
  os::FileDescriptor file(::mkostemp(name.data(), O_CLOEXEC));
  if (file) ::unlink(name.c_str());
  return file;
}

[[noreturn]] void throw_copy_error(const std::string& name) {
  const std::string cause = std::generic_category().message(errno);
  throw InputError("cannot unpack or convert " + name + " in " + temporary_folder().string() + ": " + cause +
                   "; set TMPDIR to a folder with room");
}

}  // namespace

// Without O_NONBLOCK, opening a pipe would wait for a writer.
DataFile::DataFile(const fs::path& path)
    : name_(path), file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!file_ || ::fstat(file_.get(), &status) != 0) throw_read_error(path, errno);
  if (!S_ISREG(status.st_mode)) fail("is not a regular file");
  ::fcntl(file_.get(), F_SETFL, 0);
  size_ = status.st_size;
}

DataFile::DataFile(std::string name, os::FileDescriptor file)
    : name_(std::move(name)), file_(std::move(file)) {}

DataFile DataFile::for_copy_of(const DataFile& original, std::int64_t expected_size) {
  os::FileDescriptor file;
  if (expected_size <= kMaxCopyInMemory) file.reset(::memfd_create("muster-data", MFD_CLOEXEC));
  if (!file) file = nameless_file();
  if (!file) throw_copy_error(original.name_);
  return {original.name_, std::move(file)};
}

void DataFile::read(std::int64_t offset, std::int64_t count, void* target) const {
  for (std::int64_t done = 0; done < count;) {
    const ssize_t got =
        ::pread(file_.get(), static_cast<char*>(target) + done, count - done, start_ + offset + done);
    if (got < 0 && errno != EINTR) throw_read_error(name_, errno);
    if (got == 0) fail("has become shorter since it was opened");
    if (got > 0) done += got;
  }
}

std::string DataFile::read_up_to(std::int64_t offset, std::int64_t count) const {
  std::string bytes(std::clamp<std::int64_t>(size_ - offset, 0, count), '\0');
  read(offset, std::ssize(bytes), bytes.data());
  return bytes;
}

void DataFile::drop_front(std::int64_t count) {
  start_ += count;
  size_ -= count;
}

void DataFile::append(std::string_view bytes) {
  if (!os::write_all(file_.get(), bytes)) throw_copy_error(name_);
  size_ += std::ssize(bytes);
}

void DataFile::fail(const std::string& problem) const { throw InputError(name_ + " " + problem); }

void throw_read_error(const fs::path& path, int error) {
  if (error == ENOENT)
    throw InputError("cannot read " + path.string() + ": " + std::generic_category().message(error));
  errno = error;
  formats::throw_file_error("read", path);
}

void require_folder(const fs::path& folder) {
  std::error_code error;
  if (fs::is_directory(folder, error)) return;
  if (error && error != std::errc::no_such_file_or_directory) throw_read_error(folder, error.value());
  throw InputError(error ? "there is no data folder " + folder.string()
                         : folder.string() + " is not a folder");
}

}  // namespace muster::data
