#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include <muster/log.h>

#include "runtime/loggers/mlflow/outbox.h"
#include "runtime/loggers/mlflow/remote_run.h"
#include "runtime/loggers/mlflow/settings.h"

namespace muster::mlflow {

enum class Ending { Finished, Suspended, Failed };

/// Puts a run's values into its outbox, and has a thread carry them from there to the server. Trouble with
/// the server is logged, and never thrown.
class Sender {
 public:
  /// `step` is the one that the run goes on after.
  Sender(Settings settings, std::int64_t step, Log& log);
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;
  /// Gives up what has not been sent. It stays in the outbox.
  ~Sender();

  /// After end(), it also waits as that does, unless that was in vain.
  void record(std::int64_t step, const std::map<std::string, double>& values);
  void sync() { outbox_.sync(); }

  /// Sets the run's status, and waits for all to arrive. A finished run waits as long as the server goes on
  /// taking batches; others, for which a later job can do it, wait a few seconds.
  void end(Ending ending);

 private:
  void await_delivery();
  void work();
  /// Returns what went wrong, if anything.
  std::optional<std::string> try_to_deliver(const std::string& status, bool may_retry = true);
  void deliver(const std::string& status);
  void warn_once(const std::string& problem);

  const Settings settings_;
  Log& log_;
  Outbox outbox_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> warned_ = false;  // of the current outage
  std::atomic<std::int64_t> batches_sent_ = 0;
  bool waited_in_vain_ = false;

  // The thread's own.
  std::optional<RemoteRun> run_;
  bool is_open_ = false;
  std::string page_;
  std::string status_sent_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Ending> ending_;
  std::int64_t deliveries_asked_ = 0;
  std::int64_t deliveries_tried_ = 0;
  std::optional<std::string> problem_;  // of the last that was tried

  std::thread thread_;
};

}  // namespace muster::mlflow
