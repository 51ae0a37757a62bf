#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace muster {

/// Where the time of an engine's run has gone on this rank. Each moment counts once: the wait within a step
/// is no part of `step`. These are the host's times, so a GPU's work counts where the host waits for it.
struct Profile {
  using Seconds = std::chrono::duration<double>;

  struct OfHandler {
    std::string name;  ///< its attachment, or its file and line
    std::string event;
    std::int64_t calls = 0;
    Seconds time{};
  };

  Seconds data{};
  Seconds step{};
  Seconds communication_wait{};
  std::vector<OfHandler> handlers{};
};

}  // namespace muster
