#include "runtime/loggers/mlflow/remote_run.h"

#include <cmath>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include <muster/error.h>

#include "runtime/loggers/text.h"

namespace muster::mlflow {
namespace {

using loggers::Json;

// MLflow's limits for runs/log-batch, beside kMetricsPerBatch.
constexpr std::size_t kTextsPerBatch = 100;
constexpr std::size_t kBytesPerBatch = 1'000'000;

constexpr const char* kIdentityTag = "muster.run";

// An answer other than 200.
class Refusal : public Error {
 public:
  Refusal(const std::string& message, std::string code) : Error(message), code(std::move(code)) {}
  std::string code;  // MLflow's error_code
};

std::string text_at(const Json& answer, const char* pointer) {
  const Json::json_pointer where(pointer);
  return answer.contains(where) && answer.at(where).is_string() ? answer.at(where).get<std::string>() : "";
}

std::string id_at(const Json& answer, const char* pointer) {
  std::string id = text_at(answer, pointer);
  if (id.empty()) throw Error(std::string("the answer has no ") + pointer);
  return id;
}

std::vector<Json> entries_of(const Texts& texts) {
  std::vector<Json> entries;
  for (const auto& [key, value] : texts) entries.push_back({{"key", key}, {"value", value}});
  return entries;
}

// JSON has no such numbers, so protobuf's mapping spells them out.
Json number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

}  // namespace

class RemoteRun::Api {
 public:
  Api(const Settings& settings, const std::atomic<bool>& cancelled, OnRefusal on_refusal)
      : settings_(settings), http_(settings.http, cancelled), on_refusal_(std::move(on_refusal)) {}

  Json post(const std::string& endpoint, const Json& body) {
    return call(endpoint, loggers::json_text(body));
  }

  std::string experiment_id(const std::string& name) {
    const auto look_up = [&] {
      return id_at(call("experiments/get-by-name?experiment_name=" + http_.escape(name), std::nullopt),
                   "/experiment/experiment_id");
    };
    try {
      return look_up();
    } catch (const Refusal& refusal) {
      if (refusal.code != "RESOURCE_DOES_NOT_EXIST") throw;
    }
    try {
      return id_at(post("experiments/create", {{"name", name}}), "/experiment_id");
    } catch (const Refusal& refusal) {
      if (refusal.code != "RESOURCE_ALREADY_EXISTS") throw;
    }
    return look_up();  // another job of a sweep was quicker
  }

  // `kind` is "metric", "param" or "tag". One bad entry fails a whole batch, so that is halved until the
  // entry is found. This needs no copy of the server's rules for names, which change with its version.
  void log(const std::string& run_id, const std::string& kind, std::span<const Json> entries) {
    std::vector<Json> batch;
    for (const Json& entry : entries) {
      if (!refused_.contains({kind, entry.at("key").get<std::string>()})) batch.push_back(entry);
    }
    if (batch.empty()) return;
    const std::optional<std::string> objection = try_batch(run_id, kind, batch);
    if (!objection) return;
    if (batch.size() > 1) {
      log(run_id, kind, std::span(batch).first(batch.size() / 2));
      log(run_id, kind, std::span(batch).subspan(batch.size() / 2));
      return;
    }
    post("runs/log-batch", {{"run_id", run_id}});  // a run that was deleted refuses in the same words
    const std::string key = batch.front().at("key");
    refused_.emplace(kind, key);
    on_refusal_(settings_.printable("MLflow does not take the " + kind + " '" + key + "': " + *objection));
  }

 private:
  // Returns what is wrong with the entries, if anything.
  std::optional<std::string> try_batch(const std::string& run_id, const std::string& kind,
                                       const std::vector<Json>& batch) {
    const std::string body = loggers::json_text({{"run_id", run_id}, {kind + "s", batch}});
    if (body.size() > kBytesPerBatch ||
        batch.size() > (kind == "metric" ? kMetricsPerBatch : kTextsPerBatch)) {
      return "it is too long";
    }
    try {
      call("runs/log-batch", body);
      return std::nullopt;
    } catch (const Refusal& refusal) {
      if (refusal.code != "INVALID_PARAMETER_VALUE") throw;
      return refusal.what();
    }
  }

  Json call(const std::string& endpoint, const std::optional<std::string>& body) {
    const Http::Response response = http_.request(settings_.server + "/api/2.0/mlflow/" + endpoint, body);
    Json answer = Json::parse(response.body, nullptr, /*allow_exceptions=*/false);
    if (response.status == 200) {
      if (!answer.is_object()) throw Error("the answer is not that of an MLflow server");
      return answer;
    }
    std::string detail = text_at(answer, "/message");
    if (!response.redirect.empty()) {
      detail =
          "a redirect to " + response.redirect.substr(0, response.redirect.find('?')) + " is not followed";
    } else if (response.status == 401) {
      detail = "check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD";
    } else if (detail.empty()) {
      detail = response.body.substr(0, response.body.find('\n'));
    }
    throw Refusal("HTTP " + std::to_string(response.status) + (detail.empty() ? "" : ": " + detail),
                  text_at(answer, "/error_code"));
  }

  const Settings& settings_;
  Http http_;
  OnRefusal on_refusal_;
  std::set<std::pair<std::string, std::string>> refused_;  // kinds and keys
};

RemoteRun::RemoteRun(const Settings& settings, const std::atomic<bool>& cancelled, OnRefusal on_refusal)
    : settings_(settings), api_(std::make_unique<Api>(settings, cancelled, std::move(on_refusal))) {}

RemoteRun::~RemoteRun() = default;

std::string RemoteRun::open(const std::string& identity, std::int64_t start_time) {
  experiment_id_ = api_->experiment_id(settings_.experiment);
  const Json search = {{"experiment_ids", {experiment_id_}},
                       {"filter", std::string("tags.`") + kIdentityTag + "` = '" + identity + "'"},
                       {"max_results", 1}};
  run_id_ = text_at(api_->post("runs/search", search), "/runs/0/info/run_id");
  if (run_id_.empty()) {
    const Json run = {{"experiment_id", experiment_id_},
                      {"run_name", settings_.run_name},
                      {"start_time", start_time},
                      {"tags", entries_of({{kIdentityTag, identity}})}};
    run_id_ = id_at(api_->post("runs/create", run), "/run/info/run_id");
  }
  api_->log(run_id_, "param", entries_of(settings_.params));
  api_->log(run_id_, "tag", entries_of(settings_.tags));
  return run_id_;
}

std::string RemoteRun::page() const {
  return settings_.printable(settings_.server + "/#/experiments/" + experiment_id_ + "/runs/" + run_id_);
}

void RemoteRun::log(const std::vector<Metric>& metrics) {
  std::vector<Json> entries;
  entries.reserve(metrics.size());
  for (const auto& [name, value, step, timestamp] : metrics) {
    entries.push_back({{"key", name}, {"value", number(value)}, {"step", step}, {"timestamp", timestamp}});
  }
  api_->log(run_id_, "metric", entries);
}

void RemoteRun::set_status(const std::string& status) {
  Json update = {{"run_id", run_id_}, {"status", status}};
  if (status == "FINISHED" || status == "FAILED") update["end_time"] = timestamp_now();
  api_->post("runs/update", update);
}

}  // namespace muster::mlflow
