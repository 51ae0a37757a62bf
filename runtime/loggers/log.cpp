#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <string>

#include <muster/log.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/basic_file_sink.h>

#include "formats/files.h"
#include "os/file_descriptor.h"
#include "runtime/loggers/status_line.h"

namespace muster {
namespace {

class ScreenSink : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 protected:
  void sink_it_(const spdlog::details::log_msg& message) override {  // NOLINT(readability-identifier-naming)
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    loggers::print_lines({line.data(), line.size()});
  }
  void flush_() override {}  // NOLINT(readability-identifier-naming)
};

}  // namespace

struct Log::Writer {
  void write(spdlog::level::level_enum level, std::string_view message) {
    const std::scoped_lock lock(mutex);
    logger.log(level, spdlog::string_view_t(message.data(), message.size()));
  }

  std::mutex mutex;
  spdlog::logger logger{"muster", std::make_shared<ScreenSink>()};
  int launcher_columns = 0;
};

Log::Log(bool writes, const std::filesystem::path& file, int launcher_columns) {
  if (launcher_columns > 0) loggers::buffer_stdout_by_lines();
  if (!writes) return;
  writer_ = std::make_unique<Writer>();
  writer_->launcher_columns = launcher_columns;
  spdlog::logger& logger = writer_->logger;
  logger.set_pattern("[%T] %v");
  logger.flush_on(spdlog::level::info);
  if (file.empty()) return;
  formats::create_folder(file.parent_path());
  if (!os::FileDescriptor(::open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666))) {
    formats::throw_file_error("write", file);
  }
  logger.sinks().push_back(std::make_shared<spdlog::sinks::basic_file_sink_st>(file.string()));
  logger.sinks().back()->set_pattern("[%Y-%m-%d %T] %v");
}

Log::~Log() { set_status(""); }

void Log::info(std::string_view message) {
  if (writer_) writer_->write(spdlog::level::info, message);
}

void Log::warn(std::string_view message) {
  if (writer_) writer_->write(spdlog::level::warn, "warning: " + std::string(message));
}

int Log::terminal_columns() const {
  const char* kind = std::getenv("TERM");
  if (!writer_ || (kind && std::string_view(kind) == "dumb")) return 0;
  if (winsize window{}; ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0) {
    return window.ws_col > 0 ? window.ws_col : 80;
  }
  // Under the launcher stderr is a pipe to its terminal, unless a wrapper has sent it to a file.
  struct stat target{};
  return ::fstat(STDERR_FILENO, &target) == 0 && S_ISFIFO(target.st_mode) ? writer_->launcher_columns : 0;
}

void Log::set_status(std::string_view line) {
  if (!writer_) return;
  // A line that wraps cannot be redrawn. There is no room at all once stderr has been led to a file.
  const std::size_t room = std::max(terminal_columns() - 1, 0);
  loggers::show_status(line.substr(0, std::min(line.find('\n'), room)));
}

}  // namespace muster
