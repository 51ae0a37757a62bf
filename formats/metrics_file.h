#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "os/file_descriptor.h"

namespace muster::formats {

/// metrics.jsonl: one JSON object a line, with rising "step". A value that is not finite is written as null.
class MetricsFile {
 public:
  /// Opens the file to go on after `step`. It drops the lines of later steps, which are about to be run
  /// again, and a line that a crash cut short.
  MetricsFile(std::filesystem::path path, std::int64_t step);

  /// Values for the step of the last line join that line. Readers see it when this returns.
  void append(std::int64_t step, std::int64_t epoch, const std::map<std::string, double>& values);

  /// Waits until every line is on the disk.
  void sync();

 private:
  void replace_last_line(std::string line);

  std::filesystem::path path_;
  os::FileDescriptor file_;
  std::string last_line_;
  std::int64_t last_line_start_ = 0;
};

}  // namespace muster::formats
