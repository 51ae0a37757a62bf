#include "runtime/engine/handler_table.h"

#include <optional>
#include <string_view>

#include <c10/core/GradMode.h>
#include <muster/error.h>

#include "collectives/rank0_scope.h"

namespace muster::detail {
namespace {

std::string place_of(const std::source_location& origin) {
  const std::string_view path = origin.file_name();
  return std::string(path.substr(path.rfind('/') + 1)) + ":" +
         std::to_string(origin.line());  // npos + 1 is 0
}

}  // namespace

HandlerId HandlerTable::add(const Event& event, Filter filter, Handler handler, Ranks ranks) {
  if (filter.every < 1) throw InputError("every must be at least 1, not " + std::to_string(filter.every));
  if (filter.once.value_or(0) < 0) throw InputError("once cannot be negative");
  const Profile::OfHandler fresh{attachment_.empty() ? place_of(handler.origin()) : attachment_,
                                 title_of(event)};
  Profile::OfHandler& account = accounts_.try_emplace({fresh.name, fresh.event}, fresh).first->second;
  const HandlerId id{++last_id_};
  entries_[{event.kind_, event.name_}].push_back(
      std::make_shared<Entry>(Entry{id, std::move(filter), std::move(handler), ranks, &account}));
  return id;
}

void HandlerTable::remove(HandlerId id) {
  for (auto& [event, entries] : entries_) {
    std::erase_if(entries, [id](const auto& entry) { return entry->removed = entry->id == id; });
  }
}

void HandlerTable::named(const std::string& name, const std::function<void()>& add_some) {
  const std::string outer = std::exchange(attachment_, name);
  try {
    add_some();
  } catch (...) {
    attachment_ = outer;
    throw;
  }
  attachment_ = outer;
}

bool HandlerTable::has(const Event& event) const {
  const auto found = entries_.find({event.kind_, event.name_});
  return found != entries_.end() && !found->second.empty();
}

std::vector<std::string> HandlerTable::awaited_metrics() const {
  std::vector<std::string> names;
  for (const auto& [event, entries] : entries_) {
    if (event.first == Event::Kind::Measured && !entries.empty()) names.push_back(event.second);
  }
  return names;
}

void HandlerTable::fire(const Event& event, const State& state, const std::function<void()>& on_error) {
  const std::int64_t number = next_number(event, state);
  const link::EngineSigns::Firing firing(signs_, event, state, event.kind_ == Event::Kind::Measured,
                                         c10::GradMode::is_enabled());
  const auto found = entries_.find({event.kind_, event.name_});
  if (found == entries_.end()) return;
  for (const std::shared_ptr<Entry>& entry : std::vector(found->second)) {
    try {
      if (!entry->removed) call(*entry, number, state);
    } catch (...) {
      if (!on_error) throw;
      on_error();
    }
  }
}

Profile HandlerTable::profile() const {
  Profile profile{.data = timesheet_.data, .step = timesheet_.step, .communication_wait = timesheet_.waiting};
  for (const auto& [key, account] : accounts_) profile.handlers.push_back(account);
  return profile;
}

void HandlerTable::reset_profile() {
  timesheet_.data = timesheet_.step = timesheet_.waiting = {};
  for (auto& [key, account] : accounts_) account = {account.name, account.event};
}

std::string HandlerTable::title_of(const Event& event) {
  return event.kind_ == Event::Kind::Measured ? "measured(" + event.name_ + ")" : event.name_;
}

std::int64_t HandlerTable::next_number(const Event& event, const State& state) {
  if (event.kind_ == Event::Kind::OfEpoch) return state.epoch;
  if (event.kind_ == Event::Kind::OfStep) return state.step;
  return ++firings[(event.kind_ == Event::Kind::Custom ? "custom." : "") + title_of(event)];
}

void HandlerTable::call(const Entry& entry, std::int64_t number, const State& state) {
  const Filter& filter = entry.filter;
  if (entry.ranks == Ranks::First && rank_ != 0) return;
  if (number % filter.every != 0 || number != filter.once.value_or(number)) return;
  const Timesheet::Booking booking(timesheet_, entry.account->time);
  std::optional<collectives::Rank0Scope> alone;
  if (entry.ranks == Ranks::First) alone.emplace();
  if (filter.when && !filter.when(state)) return;
  ++entry.account->calls;
  entry.handler(state);
}

}  // namespace muster::detail
