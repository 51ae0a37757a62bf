#include "collectives/shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <utility>

namespace muster::collectives::shm {
namespace {

struct flock lock_of(int rank, short type) {
  struct flock lock{};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = rank;
  lock.l_len = 1;
  return lock;
}

}  // namespace

os::FileDescriptor Segment::create_file() {
  os::FileDescriptor file(::open("/dev/shm", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600));
  if (!file) os::throw_errno("cannot create a file in /dev/shm");
  return file;
}

Segment::Segment(os::FileDescriptor file) : file_(std::move(file)) {}

void Segment::reserve(std::size_t offset, std::size_t bytes) const {
  while (::fallocate(file_.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
    if (errno != EINTR)
      os::throw_errno("/dev/shm has no room for " + std::to_string(bytes >> 10) + " KiB more");
  }
}

void Segment::release(std::size_t offset, std::size_t bytes) const noexcept {
  ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
              static_cast<off_t>(bytes));
}

std::shared_ptr<std::byte> Segment::map(std::size_t offset, std::size_t bytes) const {
  void* address =
      ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), static_cast<off_t>(offset));
  if (address == MAP_FAILED) os::throw_errno("cannot map shared memory");
  return {static_cast<std::byte*>(address), [bytes](std::byte* mapped) { ::munmap(mapped, bytes); }};
}

void Segment::attend(int rank) const {
  struct flock lock = lock_of(rank, F_WRLCK);
  if (::fcntl(file_.get(), F_SETLK, &lock) != 0) os::throw_errno("cannot lock a file in /dev/shm");
}

void Segment::leave(int rank) const noexcept {
  struct flock lock = lock_of(rank, F_UNLCK);
  ::fcntl(file_.get(), F_SETLK, &lock);
}

bool Segment::attends(int rank) const {
  struct flock lock = lock_of(rank, F_WRLCK);
  if (::fcntl(file_.get(), F_GETLK, &lock) != 0) os::throw_errno("cannot test a lock in /dev/shm");
  return lock.l_type != F_UNLCK;
}

std::size_t whole_pages(std::size_t bytes) {
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  return (bytes + page - 1) / page * page;
}

}  // namespace muster::collectives::shm
