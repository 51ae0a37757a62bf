#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "os/file_descriptor.h"

namespace muster::mlflow {

/// The time as MLflow takes it: milliseconds since 1970.
std::int64_t timestamp_now();

struct Metric {
  std::string name;
  double value = 0;
  std::int64_t step = 0;
  std::int64_t timestamp = 0;
};

/// A folder with all that a run has for MLflow, and a note of how much of it has arrived.
///
/// MLflow cannot delete a value, but ignores one that it has already, with the same timestamp. So a value is
/// fixed here before it is sent, may be sent any number of times, and is never taken back: of a step that is
/// run again, the first value stays.
class Outbox {
 public:
  /// Goes on with the folder's run after `step`, or starts one if there is none. From step 0 it starts
  /// another, since the program may have changed, unless the job was `restarted` before that run had ended.
  Outbox(std::filesystem::path folder, std::int64_t step, bool restarted);

  /// By this tag the run is found on the server, even if the answer to its creation was lost.
  const std::string& identity() const { return identity_; }
  std::int64_t start_time() const { return start_time_; }

  // For the training thread.

  /// Leaves out the names that have a value for this step or a later one.
  void append(std::int64_t step, const std::map<std::string, double>& values);
  std::int64_t last_step() const;
  void mark_ended() { describe(/*ended=*/true); }

  // For the sending thread.

  /// Chooses the run on the server. One that is not that of last time gets all values from the start.
  void address_to(const std::string& run_id);
  /// The oldest values that have not arrived. They are on the disk when this returns.
  std::vector<Metric> peek(std::size_t at_most);
  /// Notes that those of the last peek() have arrived.
  void pop();

  /// For both. Waits until all values are on the disk.
  void sync() const;

 private:
  void describe(bool ended) const;
  void read_journal();

  std::filesystem::path folder_;
  std::filesystem::path journal_path_;
  os::FileDescriptor journal_;
  std::string identity_;
  std::int64_t start_time_ = 0;
  std::map<std::string, std::int64_t> last_steps_;  // by name, in JSON
  std::string run_id_;
  std::int64_t sent_ = 0;  // bytes of the journal
  std::int64_t peeked_ = 0;
};

}  // namespace muster::mlflow
