#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace muster::os {

/// Owns a file descriptor, and closes it.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  /// Takes `fd` over. A negative one, as a failed system call returns, gives an empty object.
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(other.release()) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~FileDescriptor() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1) noexcept;

  /// Another descriptor for what `fd` refers to. It closes on exec. Throws std::system_error.
  static FileDescriptor copy_of(int fd);

 private:
  int fd_ = -1;
};

/// Throws a std::system_error for errno, which reads "<what>: <cause>".
[[noreturn]] void throw_errno(const std::string& what);

/// Writes all of `bytes` to a blocking descriptor. Returns false, with errno set, if that fails.
[[nodiscard]] bool write_all(int fd, std::string_view bytes);

}  // namespace muster::os
