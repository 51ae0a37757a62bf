#include "runtime/loggers/status_line.h"

#include <ext/stdio_filebuf.h>
#include <ext/stdio_sync_filebuf.h>
#include <stdio_ext.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <initializer_list>
#include <iostream>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>

#include "os/file_descriptor.h"

namespace muster::loggers {
namespace {

class Screen {
 public:
  // It is never destroyed, since programs print until their very end.
  static Screen& of_process() {
    static auto* screen = new Screen;
    return *screen;
  }

  void show(std::string_view status) {
    // A line that is being printed piece by piece gets this long to end. One of dots never does.
    constexpr std::chrono::seconds kPatience(1);
    const Lock lock = locked();
    status_ = status;
    if (open_line_since_ && !status.empty() && Clock::now() - *open_line_since_ > kPatience) end_open_line();
    if (!open_line_since_) draw(status_);
  }

  bool print(int fd, std::string_view text) {
    if (text.empty()) return true;
    const Lock lock = locked();
    draw("");
    if (!os::write_all(fd, text)) return false;
    if (text.find('\n') != std::string_view::npos) open_line_since_.reset();
    if (text.ends_with('\n')) {
      draw(status_);
    } else if (!open_line_since_) {
      open_line_since_ = Clock::now();
    }
    return true;
  }

  void print_lines(std::string_view lines) {
    const Lock lock = locked();
    if (open_line_since_) end_open_line();
    print(STDERR_FILENO, lines);
  }

  void note_open_line() {
    const Lock lock = locked();
    open_line_since_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_ptr<std::FILE, void (*)(std::FILE*)>;

  // Unlike a mutex, a stream's lock can be taken again by a signal handler that prints, and is free in the
  // child after a fork.
  Lock locked() {
    ::flockfile(first_stderr_);
    return {first_stderr_, ::funlockfile};
  }

  // The launcher knows a status line by this form, and keeps it below the output of other ranks.
  void draw(const std::string& line) {
    if (line == drawn_) return;
    drawn_ = line;
    std::ignore = os::write_all(STDERR_FILENO, "\r" + line + "\x1b[K");
  }

  void end_open_line() {
    open_line_since_.reset();
    std::ignore = os::write_all(STDERR_FILENO, "\n");
  }

  std::FILE* first_stderr_ = stderr;
  std::string status_;
  std::string drawn_;
  std::optional<Clock::time_point> open_line_since_;
};

bool is_same_file(int first, int second) {
  struct stat a{};
  struct stat b{};
  return ::fstat(first, &a) == 0 && ::fstat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// False if the program has pointed the stream elsewhere.
bool writes_to(const std::ostream& stream, std::FILE* file) {
  if (auto* synced = dynamic_cast<__gnu_cxx::stdio_sync_filebuf<char>*>(stream.rdbuf())) {
    return synced->file() == file;
  }
  auto* buffered = dynamic_cast<__gnu_cxx::stdio_filebuf<char>*>(stream.rdbuf());
  return buffered != nullptr && buffered->file() == file;
}

// glibc lets a program assign to `stdout` and `stderr`.
template <int kDescriptor>
void lead_through_screen(std::FILE*& file, int buffering, std::initializer_list<std::ostream*> streams) {
  if (::fileno(file) != kDescriptor || !is_same_file(kDescriptor, STDERR_FILENO)) return;
  if (::__fpending(file) > 0) Screen::of_process().note_open_line();
  std::fflush(file);

  using Buffer = __gnu_cxx::stdio_sync_filebuf<char>;
  static std::FILE* const original = file;
  static auto* const buffer = new Buffer(original);

  cookie_io_functions_t functions{};
  functions.write = [](void*, const char* bytes, std::size_t size) -> ssize_t {
    return Screen::of_process().print(kDescriptor, {bytes, size}) ? static_cast<ssize_t>(size) : 0;
  };
  // fclose() frees the replacement, which the C++ streams would still flush at exit.
  functions.close = [](void* variable) {
    if (auto& current = *static_cast<std::FILE**>(variable); current == buffer->file()) current = original;
    *buffer = Buffer(original);
    return std::fclose(original);
  };
  std::FILE* replacement = ::fopencookie(static_cast<void*>(&file), "w", functions);
  if (!replacement) return;
  std::setvbuf(replacement, nullptr, buffering, 0);
  replacement->_fileno = kDescriptor;  // for fileno()
  replacement->_wide_data = nullptr;   // for freopen(), which would follow the -1 that is there

  *buffer = Buffer(replacement);
  for (std::ostream* stream : streams) {
    if (writes_to(*stream, file)) stream->flush().rdbuf(buffer);
  }
  file = replacement;
}

}  // namespace

void show_status(std::string_view line) {
  static std::once_flag once;
  Screen& screen = Screen::of_process();
  if (!line.empty()) {
    std::call_once(once, [] {
      lead_through_screen<STDOUT_FILENO>(stdout, _IOLBF, {&std::cout});
      lead_through_screen<STDERR_FILENO>(stderr, _IONBF, {&std::cerr, &std::clog});
    });
  }
  screen.show(line);
}

void print_lines(std::string_view lines) { Screen::of_process().print_lines(lines); }

void buffer_stdout_by_lines() {
  static std::array<char, BUFSIZ> buffer;
  struct stat target{};
  if (::fstat(STDOUT_FILENO, &target) != 0 || !S_ISFIFO(target.st_mode)) return;
  if (::__fbufsize(stdout) == 1) return;  // the program has turned buffering off
  std::setvbuf(stdout, buffer.data(), _IOLBF, buffer.size());
}

}  // namespace muster::loggers
