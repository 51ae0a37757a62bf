#pragma once

#include <sys/types.h>

#include <functional>
#include <list>
#include <map>
#include <string>

#include "cluster/rank_link.h"
#include "launcher/io/event_loop.h"

namespace muster::launcher {

/// The socket at which ranks of the runtime call their agent. It hangs up on another user, and on a caller
/// whose first packet is not a Hello with a token that it expects.
class RankDoor {
 public:
  struct Caller {
    os::FileDescriptor socket;
    pid_t pid;
    cluster::Hello hello;
    /// What came with the Hello, if anything.
    os::FileDescriptor vitals;
  };
  using Admit = std::function<void(Caller)>;

  /// Throws std::system_error.
  explicit RankDoor(EventLoop& loop);

  const std::string& name() const { return name_; }
  /// Returns a new token. Those who give it go to `admit`, until it is revoked.
  std::string expect(Admit admit);
  void revoke(const std::string& token) { expected_.erase(token); }

 private:
  using Strangers = std::list<Watch>;

  void accept();
  void hear(Strangers::iterator stranger);

  EventLoop& loop_;
  std::string name_;
  Watch listener_;
  Timer retry_{loop_};
  /// Callers that have said nothing yet, the oldest first.
  Strangers strangers_;
  std::map<std::string, Admit> expected_;
};

}  // namespace muster::launcher
