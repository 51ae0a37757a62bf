#pragma once

#include <functional>
#include <optional>
#include <string>

#include "launcher/spawn/host_script.h"
#include "launcher/supervisor/events.h"

namespace muster::launcher {

/// Keeps a plan's hosts as the script of --discover prints them.
class HostListing {
 public:
  struct Handlers {
    /// event::Listed for each change, or event::Refused if the script has never given a list.
    std::function<void(const Event& event)> on_event;
    /// Once for each spell of failures after that.
    std::function<void(const std::string& warning)> on_warning;
  };

  /// `plan` must outlive this.
  HostListing(EventLoop& loop, Plan& plan, rlimit descriptor_limit, Handlers handlers);

 private:
  void take(const std::string& text);
  void keep_hosts(const std::string& problem);

  Plan& plan_;
  Handlers handlers_;
  std::optional<std::string> listed_;
  bool is_failing_ = false;
  HostScript script_;
};

}  // namespace muster::launcher
