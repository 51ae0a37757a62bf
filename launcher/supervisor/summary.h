#pragma once

#include <chrono>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "launcher/supervisor/ledger.h"

/// A job's history, for people and for programs.
namespace muster::launcher {

/// `muster`'s last lines. There are none for a single attempt that has reported no step.
std::vector<std::string> last_lines(const Ledger& ledger);

/// The file of --record.
class RecordFile {
 public:
  /// A job that Slurm has `requeued` keeps what its earlier runs have written.
  RecordFile(std::filesystem::path path, std::string job_id, bool requeued);

  /// Replaces the file, or at the end writes to what is no file, such as a pipe. `status` is the job's, if it
  /// has ended; after that, nothing more is written. Any thread may call it. Throws Error.
  void write(const Ledger& ledger, std::optional<int> status);

 private:
  std::filesystem::path path_;
  std::string job_id_;
  std::chrono::system_clock::time_point began_ = std::chrono::system_clock::now();
  /// A JSON array.
  std::string earlier_runs_ = "[]";
  std::mutex mutex_;
  bool is_final_ = false;
};

}  // namespace muster::launcher
