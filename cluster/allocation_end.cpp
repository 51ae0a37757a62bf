#include "cluster/allocation_end.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <sstream>
#include <utility>

#include <muster/error.h>

#include "cluster/spelling.h"
#include "os/detached.h"

namespace muster::cluster {
namespace {

constexpr std::chrono::years kNoLimit{100};
constexpr std::chrono::seconds kSqueuePatience{30};
/// For an answer that the job waits for.
constexpr std::chrono::seconds kLongestHoldUp{5};
/// For the ranks to exit, and for the job to be requeued.
constexpr std::chrono::seconds kTimeToLeave{30};
/// A job may outlive its end by a little. An older one belongs to another job, or is no time of day at all.
constexpr std::chrono::hours kLongestOverstay{1};

std::optional<std::int64_t> natural_number(std::string_view text) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() && number >= 0 ? std::optional(number) : std::nullopt;
}

std::optional<std::chrono::seconds> time_until(std::string_view unix_seconds) {
  unix_seconds = unix_seconds.substr(0, unix_seconds.find_last_not_of(" \t\r\n") + 1);
  const std::optional<std::int64_t> end = natural_number(unix_seconds);
  if (!end) return std::nullopt;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const auto left = std::chrono::seconds(*end) - std::chrono::ceil<std::chrono::seconds>(now);
  return left >= -kLongestOverstay && left <= kNoLimit ? std::optional(left) : std::nullopt;
}

// The id of an array's last task also selects all its other tasks.
std::optional<std::chrono::seconds> time_left_by_squeue(const Variables& variables,
                                                        std::chrono::seconds patience) {
  const std::string job = value_of(variables, "SLURM_JOB_ID");
  std::istringstream lines(
      ask_slurm({"squeue", "--noheader", "--all", "--jobs=" + job, "--format=%A %L"}, variables, patience)
          .output);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(job + " ")) return parse_time_left(line.substr(job.size() + 1));
  }
  return std::nullopt;
}

}  // namespace

os::CommandResult ask_slurm(std::vector<std::string> words, Variables variables,
                            std::chrono::milliseconds patience) {
  std::erase_if(variables, [](const auto& variable) {
    const std::string& name = variable.first;
    return name.starts_with("SQUEUE_") || name.starts_with("SCONTROL_") || name == "SLURM_CLUSTERS" ||
           name == "SLURM_TIME_FORMAT";
  });
  return os::run_command(std::move(words), variables, patience);
}

std::optional<std::chrono::seconds> parse_time_left(std::string_view text) {
  if (text == "UNLIMITED") return kNoLimit;
  struct Field {
    std::int64_t seconds;
    char separator_before;
  };
  std::chrono::seconds total{0};
  for (const Field field : {Field{1, ':'}, Field{60, ':'}, Field{3600, '-'}, Field{86400, '\0'}}) {
    const std::size_t separator = text.rfind(field.separator_before);
    const std::optional<std::int64_t> count = natural_number(text.substr(separator + 1));
    if (!count || *count > std::chrono::seconds(kNoLimit).count() / field.seconds) return std::nullopt;
    total += std::chrono::seconds(*count * field.seconds);
    if (separator == std::string_view::npos) return field.seconds > 1 ? std::optional(total) : std::nullopt;
    text = text.substr(0, separator);
  }
  return std::nullopt;
}

std::optional<std::chrono::seconds> stated_time_left(const Variables& variables) {
  const std::string text = value_of(variables, "MUSTER_END_TIME");
  if (text.empty()) return std::nullopt;
  if (const auto left = time_until(text)) return left;
  throw InputError("MUSTER_END_TIME is " + in_quotes(text) +
                   ", but must be a time to come, in seconds since 1970, as from `date -d '+4 hours' +%s`");
}

void add_slurm_end_time(Variables& variables) {
  if (variables.contains("SLURM_JOB_END_TIME") || !value_of(variables, "MUSTER_END_TIME").empty()) return;
  const auto asked = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  const std::optional<std::chrono::seconds> left = time_left_by_squeue(variables, kLongestHoldUp);
  if (left && *left < kNoLimit)
    variables["SLURM_JOB_END_TIME"] = std::to_string((asked + *left).time_since_epoch().count());
}

AllocationEnd::AllocationEnd(Variables variables, Clock::time_point start, Clock::duration between_questions)
    : variables_(std::move(variables)), start_(start), between_questions_(between_questions) {
  std::optional<std::chrono::seconds> left = stated_time_left(variables_);
  if (!left && !value_of(variables_, "SLURM_JOB_ID").empty()) {
    last_asked_ = Clock::now();
    left = time_until(value_of(variables_, "SLURM_JOB_END_TIME"));
    if (!left) ask();
  }
  if (left) end_ = Clock::now() + *left;
}

std::optional<AllocationEnd::Seconds> AllocationEnd::closing(Seconds needed) {
  take_answer(Seconds(0));
  if (last_asked_ && Clock::now() - *last_asked_ >= between_questions_) ask();
  if (last_asked_ && !confirmed_ && is_near(needed)) {
    ask();
    // A job that has outlived its end has been given more time, as after a suspension.
    const Seconds left = *end_ - Clock::now();
    take_answer(left > Seconds(0) ? std::min<Seconds>(kLongestHoldUp, left / 4) : kLongestHoldUp);
  }
  confirmed_ = is_near(needed);
  return confirmed_ ? time_left() : std::nullopt;
}

std::optional<AllocationEnd::Seconds> AllocationEnd::time_left() const {
  if (!end_) return std::nullopt;
  return std::max<Seconds>(*end_ - Clock::now(), Seconds(0));
}

bool AllocationEnd::is_near(Seconds needed) const {
  if (!end_) return false;
  const Seconds margin = std::clamp<Seconds>((*end_ - start_) / 2, 1.25 * needed, 2 * needed + kTimeToLeave);
  return *end_ - Clock::now() <= margin;
}

void AllocationEnd::ask() {
  if (answer_.valid()) return;
  last_asked_ = Clock::now();
  answer_ = os::run_detached([variables = variables_]() -> std::optional<Clock::time_point> {
    const Clock::time_point asked = Clock::now();
    const std::optional<std::chrono::seconds> left = time_left_by_squeue(variables, kSqueuePatience);
    return left ? std::optional(asked + *left) : std::nullopt;
  });
}

void AllocationEnd::take_answer(Seconds patience) {
  if (!answer_.valid() || answer_.wait_for(patience) != std::future_status::ready) return;
  if (const std::optional<Clock::time_point> end = answer_.get()) end_ = end;
}

}  // namespace muster::cluster
