#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <muster/events.h>

#include "runtime/engine/timesheet.h"
#include "runtime/link/engine_signs.h"

namespace muster::detail {

/// An engine's handlers: which to call for an event, and what each has cost.
class HandlerTable {
 public:
  enum class Ranks { All, First };

  explicit HandlerTable(int rank) : rank_(rank) {}

  /// Throws InputError for a wrong filter.
  HandlerId add(const Event& event, Filter filter, Handler handler, Ranks ranks);
  void remove(HandlerId id);
  /// Calls `add_some`, and has the handlers that it adds go by `name`.
  void named(const std::string& name, const std::function<void()>& add_some);

  bool has(const Event& event) const;
  std::vector<std::string> awaited_metrics() const;

  /// Calls those that were there before, and have not been removed since. With `on_error`, that gets what
  /// one throws, and the others still run.
  void fire(const Event& event, const State& state, const std::function<void()>& on_error = {});

  /// How often each event that is numbered by its firings has been fired.
  std::map<std::string, std::int64_t> firings;

  Timesheet& timesheet() { return timesheet_; }
  Profile profile() const;
  void reset_profile();

 private:
  struct Entry {
    HandlerId id;
    Filter filter;
    Handler handler;
    Ranks ranks;
    Profile::OfHandler* account;
    bool removed = false;
  };
  using Key = std::pair<Event::Kind, std::string>;

  static std::string title_of(const Event& event);
  std::int64_t next_number(const Event& event, const State& state);
  void call(const Entry& entry, std::int64_t number, const State& state);

  int rank_;
  std::map<Key, std::vector<std::shared_ptr<Entry>>> entries_;
  std::map<std::pair<std::string, std::string>, Profile::OfHandler> accounts_;  // by name and event
  std::uint64_t last_id_ = 0;
  std::string attachment_;
  Timesheet timesheet_;
  link::EngineSigns signs_;
};

}  // namespace muster::detail
