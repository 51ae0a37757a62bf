#include "launcher/spawn/host_script.h"

#include <exception>
#include <utility>

#include "cluster/spelling.h"
#include "launcher/words.h"

namespace muster::launcher {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kScriptTime{60};
constexpr std::chrono::milliseconds kExitPoll{10};
constexpr std::size_t kMostPrinted = std::size_t{16} << 20;

}  // namespace

HostScript::HostScript(EventLoop& loop, const Plan& plan, rlimit descriptor_limit, Handlers handlers)
    : setting_{loop, plan, descriptor_limit, {}}, handlers_(std::move(handlers)), timer_(loop) {
  timer_.set(Clock::now(), [this] { run(); });
}

HostScript::~HostScript() {
  if (process_) process_->kill();
}

void HostScript::run() {
  try {
    process_.emplace(setting_, std::vector{setting_.plan.discovery->script}, setting_.plan.environment);
  } catch (const std::exception& error) {
    return conclude(error.what());
  }
  deadline_ = Clock::now() + kScriptTime;
  output_.emplace(setting_.loop, process_->take_streams().in, [this](std::string_view bytes) {
    if (text_.size() <= kMostPrinted) text_ += bytes;
  });
  await_exit();
}

// The end of its output would not tell: it may leave something behind that holds that, as ssh does.
void HostScript::await_exit() {
  const std::optional<os::ExitStatus> status = process_->poll();
  for (std::size_t before = std::string::npos; status && text_.size() != before;) {
    before = text_.size();
    output_->read();  // what is left in the pipe
  }
  if (text_.size() > kMostPrinted) return conclude("has printed more than the limit of 16 MiB");
  if (status && status->success()) return conclude(std::nullopt);
  if (status) return conclude(status->describe() + process_->last_words());
  if (Clock::now() >= deadline_) return conclude("has not ended within " + in_seconds(kScriptTime));
  timer_.set(Clock::now() + kExitPoll, [this] { await_exit(); });
}

void HostScript::conclude(const std::optional<std::string>& how_it_failed) {
  if (process_) process_->kill();
  output_.reset();
  process_.reset();
  const Discovery& discovery = *setting_.plan.discovery;
  timer_.set(Clock::now() + discovery.interval, [this] { run(); });
  const std::string text = std::exchange(text_, "");
  how_it_failed ? handlers_.on_failed("the script " + in_quotes(discovery.script) + " " + *how_it_failed)
                : handlers_.on_printed(text);
}

}  // namespace muster::launcher
