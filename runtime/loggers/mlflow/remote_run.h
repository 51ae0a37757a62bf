#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/loggers/mlflow/outbox.h"
#include "runtime/loggers/mlflow/settings.h"

namespace muster::mlflow {

inline constexpr std::size_t kMetricsPerBatch = 1000;

/// A run on an MLflow server, through its REST API. Every call may be repeated, and throws if it fails.
class RemoteRun {
 public:
  /// Told once of each metric, param or tag that the server will not take. The others go without it.
  using OnRefusal = std::function<void(const std::string& message)>;

  RemoteRun(const Settings& settings, const std::atomic<bool>& cancelled, OnRefusal on_refusal);
  ~RemoteRun();

  /// Finds or creates the experiment and the run, and gives that its params and tags. Returns the run's id.
  std::string open(const std::string& identity, std::int64_t start_time);
  /// The run's page in MLflow's web interface.
  std::string page() const;

  void log(const std::vector<Metric>& metrics);
  /// "RUNNING", "SCHEDULED", "FINISHED" or "FAILED".
  void set_status(const std::string& status);

 private:
  class Api;

  const Settings& settings_;
  std::unique_ptr<Api> api_;
  std::string experiment_id_;
  std::string run_id_;
};

}  // namespace muster::mlflow
