#pragma once

#include <cstdint>
#include <string>

namespace muster::formats {

/// Tells a process from every other, on any host and at any time. What /proc does not say is empty.
struct ProcessIdentity {
  std::string host{};
  std::string boot{};
  std::string pid_namespace{};
  std::int64_t pid = 0;
  std::string started{};

  static ProcessIdentity of_this_process();

  bool shares_kernel_with(const ProcessIdentity& other) const { return !boot.empty() && boot == other.boot; }

  enum class Life { Alive, Ended, Unknown };
  /// As `observer`, which is the calling process, can see it. A stopped process is alive, a zombie is not.
  Life life_as_seen_by(const ProcessIdentity& observer) const;

  bool operator==(const ProcessIdentity&) const = default;
};

}  // namespace muster::formats
