#include "runtime/loggers/mlflow/sender.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <utility>

#include "os/signals.h"

namespace muster::mlflow {
namespace {

constexpr std::chrono::milliseconds kInterval = std::chrono::seconds(1);
constexpr std::chrono::milliseconds kLongestInterval = std::chrono::seconds(16);
// A job that is failing or being preempted has little time, and after 3 s other ranks repeat its error.
constexpr std::chrono::milliseconds kHurriedWait = std::chrono::seconds(2);

std::string status_of(std::optional<Ending> ending) {
  if (ending == Ending::Finished) return "FINISHED";
  if (ending == Ending::Suspended) return "SCHEDULED";
  return ending ? "FAILED" : "RUNNING";
}

}  // namespace

Sender::Sender(Settings settings, std::int64_t step, Log& log)
    : settings_(std::move(settings)), log_(log), outbox_(settings_.outbox, step, settings_.restarted) {
  if (outbox_.last_step() > step) {
    log_.info("MLflow keeps the values that this run had before, up to step " +
              std::to_string(outbox_.last_step()));
  }
  thread_ = std::thread([this] { work(); });
}

Sender::~Sender() {
  {
    const std::scoped_lock lock(mutex_);
    cancelled_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Sender::record(std::int64_t step, const std::map<std::string, double>& values) {
  outbox_.append(step, values);
  if (ending_ && !waited_in_vain_) await_delivery();
}

void Sender::end(Ending ending) {
  if (ending == Ending::Finished) outbox_.mark_ended();
  {
    const std::scoped_lock lock(mutex_);
    ending_ = ending;
  }
  if (!waited_in_vain_) await_delivery();
}

void Sender::await_delivery() {
  const bool patient = ending_ == Ending::Finished;
  const auto wait = patient ? settings_.http.timeout : std::min(settings_.http.timeout, kHurriedWait);
  std::unique_lock lock(mutex_);
  const std::int64_t ticket = ++deliveries_asked_;
  changed_.notify_all();
  const auto was_tried = [&] { return deliveries_tried_ >= ticket; };
  for (std::int64_t before = batches_sent_; !changed_.wait_for(lock, wait, was_tried);) {
    if (!patient || std::exchange(before, batches_sent_.load()) == batches_sent_) break;
  }
  if (was_tried() && !problem_) return;
  const std::string problem = problem_.value_or("it has not answered in time");
  lock.unlock();
  waited_in_vain_ = true;
  warn_once(problem);
  log_.info("MLflow is not up to date (" + problem +
            "); resuming from a checkpoint, even with no step left, sends the rest");
}

void Sender::work() {
  os::mask_signals({SIGPIPE});
  std::unique_lock lock(mutex_);
  for (auto interval = kInterval; !cancelled_;) {
    const std::int64_t ticket = deliveries_asked_;
    const std::string status = status_of(ending_);
    lock.unlock();
    const std::optional<std::string> problem = try_to_deliver(status);
    if (problem && !cancelled_) warn_once(*problem);
    if (!problem && warned_.exchange(false)) log_.info("MLflow has caught up");
    lock.lock();
    problem_ = problem;
    deliveries_tried_ = ticket;
    changed_.notify_all();
    changed_.wait_for(lock, interval, [&] { return cancelled_ || deliveries_asked_ > ticket; });
    interval = problem ? std::min(2 * interval, kLongestInterval) : kInterval;
  }
  run_.reset();  // closing a connection may write to it
}

std::optional<std::string> Sender::try_to_deliver(const std::string& status, bool may_retry) {
  try {
    deliver(status);
    return std::nullopt;
  } catch (const std::exception& error) {
    // The server may have restarted, or lost the run, so a first failure gets a fresh start.
    if (std::exchange(is_open_, false) && may_retry && !cancelled_) return try_to_deliver(status, false);
    return settings_.printable(error.what());
  }
}

void Sender::deliver(const std::string& status) {
  if (!run_) run_.emplace(settings_, cancelled_, [this](const std::string& message) { log_.warn(message); });
  const auto set_status = [this](const std::string& wanted) {
    if (status_sent_ != wanted) run_->set_status(wanted);
    status_sent_ = wanted;
  };
  if (!is_open_) {
    outbox_.address_to(run_->open(outbox_.identity(), outbox_.start_time()));
    if (std::exchange(page_, run_->page()) != run_->page()) log_.info("logging to MLflow: " + page_);
    status_sent_.clear();
    set_status(status_of(std::nullopt));
    is_open_ = true;
  }
  for (bool more = true; more;) {
    const std::vector<Metric> metrics = outbox_.peek(kMetricsPerBatch);
    run_->log(metrics);
    outbox_.pop();
    ++batches_sent_;
    more = metrics.size() == kMetricsPerBatch;
  }
  set_status(status);
}

void Sender::warn_once(const std::string& problem) {
  if (warned_.exchange(true)) return;
  log_.warn("cannot log to MLflow at " + settings_.server + ": " + problem +
            "; the run goes on, and its values wait in " + settings_.outbox.string());
}

}  // namespace muster::mlflow
