#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <string>

#include <muster/hyperparameters.h>

namespace muster {

class Engine;

struct MlflowOptions {
  /// The server, as http://HOST:PORT or https://...; if empty, MLFLOW_TRACKING_URI.
  std::string tracking_uri{};
  /// Created if there is none of this name. If empty, MLFLOW_EXPERIMENT_NAME, or else "Default".
  std::string experiment{};
  /// If empty, the name of the run folder.
  std::string run_name{};
  /// The run's "params".
  Hyperparameters hyperparameters{};
  std::map<std::string, std::string> tags{};
  /// The longest wait for an answer of the server. Training waits only at the end of a run.
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
};

/// Has rank 0 send what an engine records to an MLflow server, from a thread of its own. The values wait in
/// `run_folder`/mlflow/, so neither a server that is down nor a crash loses any, and a resumed run goes on in
/// the same MLflow run. It signs in with MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or else with
/// MLFLOW_TRACKING_TOKEN.
class Mlflow {
 public:
  explicit Mlflow(std::filesystem::path run_folder, MlflowOptions options = {});
  /// Throws InputError if no server is named, or if libcurl is missing.
  void attach_to(Engine& engine) const;

 private:
  std::filesystem::path run_folder_;
  MlflowOptions options_;
};

}  // namespace muster
