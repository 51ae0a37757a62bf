#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "launcher/io/side_thread.h"

namespace muster::launcher {

inline constexpr std::size_t kLongestReplayedInput = std::size_t{16} << 20;

/// `muster`'s stdin, read no faster than a rank asks for it. SIGTTIN must be blocked.
class StandardInput {
 public:
  using Handler = std::function<void(std::string)>;

  StandardInput(EventLoop& loop, Handler on_warning);

  /// Calls `on_bytes`, at once or later, with the next chunk. At the end of the input that is empty.
  void read(Handler on_bytes);

  /// Cancels read(), and goes back to the start for a new attempt. What was typed is not repeated, nor is
  /// more than kLongestReplayedInput: the input then goes on from where it was.
  void rewind();

 private:
  void serve();

  SideThread reader_;
  Handler on_warning_;
  Handler on_bytes_;
  bool is_terminal_;
  bool replayable_ = !is_terminal_;
  /// While it is replayable, all the input so far.
  std::string kept_;
  std::size_t position_ = 0;
  bool reading_ = false;
  bool ended_ = false;
};

}  // namespace muster::launcher
