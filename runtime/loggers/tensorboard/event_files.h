#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "os/file_descriptor.h"
#include "runtime/loggers/tensorboard/summaries.h"

namespace muster::tensorboard {

/// A run's event files, in which steps never fall and a tag has at most one value a step.
///
/// To take steps back, it cuts them off the files that have them, for readers that come later. A TensorBoard
/// that is running has read them already, and would lose its place if such a file grew again. So what follows
/// goes to a new file, whose first events tell it what to forget.
class EventFiles {
 public:
  /// Goes on after `step`. It drops later steps and what a crash has cut short; with 0, everything. Other
  /// programs' event files are left alone.
  EventFiles(std::filesystem::path folder, std::int64_t step, const Hyperparameters& settings);

  /// Flushes the current step, if `step` is a later one.
  void go_to(std::int64_t step);
  /// Goes to `step`, and replaces what the tag had there. Readers see it after the next flush, which reads
  /// all files and starts another if they have seen a value of that tag and step already.
  void add(std::int64_t step, Summary summary);
  void flush();
  /// Flushes, and waits until all is on the disk.
  void sync();

 private:
  using Values = std::map<std::string, std::string>;  // messages by tag

  /// Moves the current step to a new file. With `keep`, that includes what only the old ones have of it.
  void start_file(bool keep);

  std::filesystem::path folder_;
  std::filesystem::path path_;
  os::FileDescriptor file_;
  std::int64_t step_;
  Values written_;  // of that step
  Values pending_;
};

}  // namespace muster::tensorboard
