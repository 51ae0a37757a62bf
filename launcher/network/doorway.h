#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <string>

#include "launcher/io/event_loop.h"

namespace muster::launcher {

/// Listens on a TCP port, and holds each caller until it has said enough to be let in or turned away. Callers
/// are strangers until then: they get a few seconds and a few kilobytes, and can keep nobody else waiting.
class Doorway {
 public:
  enum class Verdict { Wait, Refuse, Admit };

  struct Rules {
    /// What every caller is sent first.
    std::string greeting{};
    /// Judges all that a caller has said so far.
    std::function<Verdict(const std::string& said)> judge = [](const std::string&) {
      return Verdict::Refuse;
    };
    std::function<void(os::FileDescriptor socket, const std::string& said)> admit{};
  };

  /// With port 0 it takes any. Throws std::system_error.
  Doorway(EventLoop& loop, const std::string& address, std::uint16_t port, Rules rules);

  std::uint16_t port() const;
  /// Asks again about the callers that wait.
  void reconsider();

 private:
  struct Caller {
    Caller(EventLoop& loop, os::FileDescriptor fd) : socket(loop, std::move(fd)), patience(loop) {}

    Watch socket;
    Timer patience;
    std::string said;
  };
  using Callers = std::list<Caller>;

  void accept();
  void listen_to(Callers::iterator caller);
  /// Returns whether the caller still waits.
  bool judge(Callers::iterator caller);

  EventLoop& loop_;
  Rules rules_;
  Watch listener_;
  Timer retry_{loop_};
  Callers callers_;
};

}  // namespace muster::launcher
