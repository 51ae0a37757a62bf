#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace muster {

/// The job's log, from World::log(). Rank 0 writes it to stderr and to WorldOptions::log_file; on other ranks
/// every call does nothing. Thread-safe.
class Log {
 public:
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();

  void info(std::string_view message);
  void warn(std::string_view message);

  /// The width of the terminal that shows the log, or 0 if none does.
  int terminal_columns() const;
  /// Keeps `line` below the log, in place of the one before, if there is a terminal. An empty one removes it.
  /// It also stays below what the program prints: for that, the first call wraps the standard streams.
  void set_status(std::string_view line);

 private:
  friend class World;
  Log(bool writes, const std::filesystem::path& file, int launcher_columns);

  struct Writer;
  std::unique_ptr<Writer> writer_;
};

}  // namespace muster
