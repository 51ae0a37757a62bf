#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <muster/mlflow.h>

#include "runtime/loggers/mlflow/http.h"

namespace muster::mlflow {

using Texts = std::map<std::string, std::string>;

/// MlflowOptions, with what they leave to the environment.
struct Settings {
  /// Throws InputError.
  Settings(const std::filesystem::path& run_folder, const MlflowOptions& options);

  /// Makes what a server or libcurl has said fit for the log: one short line, without credentials.
  std::string printable(std::string text) const;

  std::filesystem::path outbox;
  /// Has no credentials, and no '/' at its end.
  std::string server;
  HttpOptions http;
  std::string experiment;
  std::string run_name;
  Texts params;
  Texts tags;
  /// This process takes the place of one that the same job has lost.
  bool restarted = false;
};

}  // namespace muster::mlflow
