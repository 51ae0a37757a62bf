#include "launcher/supervisor/host_listing.h"

#include <utility>
#include <vector>

#include <muster/error.h>

#include "launcher/plan/elastic.h"

namespace muster::launcher {

HostListing::HostListing(EventLoop& loop, Plan& plan, rlimit descriptor_limit, Handlers handlers)
    : plan_(plan),
      handlers_(std::move(handlers)),
      script_(loop, plan, descriptor_limit,
              {.on_printed = [this](const std::string& text) { take(text); },
               .on_failed = [this](const std::string& problem) { keep_hosts(problem); }}) {}

void HostListing::take(const std::string& text) {
  const auto known = std::ssize(plan_.hosts);
  std::vector<int> slots;
  try {
    if (text != listed_) slots = relist(plan_, text);
  } catch (const InputError& error) {
    return keep_hosts(error.what());
  }
  is_failing_ = false;
  if (std::exchange(listed_, text) == text) return;
  handlers_.on_event(event::Listed{{plan_.hosts.begin() + known, plan_.hosts.end()}, std::move(slots)});
}

void HostListing::keep_hosts(const std::string& problem) {
  if (!listed_) return handlers_.on_event(event::Refused{{problem}, kExitBadInput});
  if (!std::exchange(is_failing_, true)) handlers_.on_warning(problem + "; the hosts stay as they are");
}

}  // namespace muster::launcher
