#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "launcher/spawn/carrier.h"

namespace muster::launcher {

/// Runs the script of --discover again and again, without ever holding up the loop.
class HostScript {
 public:
  struct Handlers {
    /// All that a run has printed, if it has succeeded.
    std::function<void(const std::string& text)> on_printed;
    std::function<void(const std::string& problem)> on_failed;
  };

  /// The first run begins at once. `plan` must outlive this.
  HostScript(EventLoop& loop, const Plan& plan, rlimit descriptor_limit, Handlers handlers);
  HostScript(const HostScript&) = delete;
  HostScript& operator=(const HostScript&) = delete;
  ~HostScript();

 private:
  void run();
  void await_exit();
  void conclude(const std::optional<std::string>& how_it_failed);

  Spawner::Setting setting_;
  Handlers handlers_;
  Timer timer_;
  std::optional<Carrier> process_;
  std::optional<Inlet> output_;
  std::string text_;
  std::chrono::steady_clock::time_point deadline_;
};

}  // namespace muster::launcher
