#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace muster::launcher {

/// A time by two clocks.
struct Moment {
  std::chrono::nanoseconds since_boot{0};
  /// It stands nearly still while the agent is stopped or the host suspended.
  std::chrono::nanoseconds awake{0};
};

/// It must be read every kPulseInterval: a long gap is what it takes for a stall.
class AgentClock {
 public:
  AgentClock();
  Moment now();

 private:
  Moment last_;
};

/// A time since boot in memory that forked processes share. 0 is never.
class SharedDeadline {
 public:
  /// Throws std::system_error.
  SharedDeadline();
  SharedDeadline(const SharedDeadline&) = delete;
  SharedDeadline& operator=(const SharedDeadline&) = delete;
  ~SharedDeadline();

  std::chrono::nanoseconds get() const { return std::chrono::nanoseconds(*time_); }
  void set(std::chrono::nanoseconds time) { *time_ = time.count(); }

 private:
  std::atomic<std::int64_t>* time_;
};

/// How long the ranks of this host may run without a word from `muster`, which then goes on without them.
class Lease {
 public:
  enum class State {
    Valid,
    /// The time is up, but the agent was stopped for some of it, and so may `muster` have been. The ranks
    /// must not run, but they need not die before the agent has had its full time to ask.
    InDoubt,
    Over,
  };

  /// With a length of 0, it never ends.
  explicit Lease(std::chrono::milliseconds length = {}, Moment start = {}) : length_(length), start_(start) {}

  void renew(Moment start);
  /// It does not end until it is renewed.
  void hold() { held_ = true; }

  bool is_held() const { return held_; }
  std::chrono::milliseconds length() const { return length_; }
  State state(Moment now) const;
  /// When the keeper and the ranks should act, if the worker stalls from now on. 0 is never.
  std::chrono::nanoseconds backstop(Moment now) const;

 private:
  bool is_endless() const { return held_ || length_.count() == 0; }

  std::chrono::milliseconds length_;
  Moment start_;
  bool held_ = false;
};

}  // namespace muster::launcher
