#pragma once

#include <csignal>
#include <future>

#include "os/signals.h"

namespace muster::collectives {

/// Returns `make()`. Threads that it starts get an error, and not SIGPIPE, when they write to a dead peer.
///
/// Gloo and the store count on Python, which ignores that signal. Here it is the program's to handle, so it
/// is blocked only in a thread of its own, whose mask the new threads inherit.
template <typename Make>
auto without_sigpipe(const Make& make) {
  const auto make_masked = [&] {
    os::mask_signals({SIGPIPE});
    return make();
  };
  return std::async(std::launch::async, make_masked).get();
}

}  // namespace muster::collectives
