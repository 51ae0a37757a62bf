#pragma once

#include <cstddef>
#include <memory>

#include "os/file_descriptor.h"

namespace muster::collectives::shm {

/// A file in /dev/shm that never has a name, so the kernel frees it with its last user, however that one
/// ends. Failures throw std::system_error.
class Segment {
 public:
  static os::FileDescriptor create_file();
  explicit Segment(os::FileDescriptor file);

  int file() const { return file_.get(); }

  /// Backs a range with zeroed memory now, so that touching it later cannot end in SIGBUS.
  void reserve(std::size_t offset, std::size_t bytes) const;
  /// Gives the memory of a range back.
  void release(std::size_t offset, std::size_t bytes) const noexcept;
  /// Maps a range, which starts on a page, for as long as the pointer lives.
  std::shared_ptr<std::byte> map(std::size_t offset, std::size_t bytes) const;

  /// A rank shows that it is there with a lock, which the kernel drops when its process ends. Unlike a
  /// process id, that cannot be reused and means the same in every container.
  void attend(int rank) const;
  void leave(int rank) const noexcept;
  /// Only for ranks of other processes.
  bool attends(int rank) const;

 private:
  os::FileDescriptor file_;
};

/// `bytes`, rounded up to whole pages.
std::size_t whole_pages(std::size_t bytes);

}  // namespace muster::collectives::shm
