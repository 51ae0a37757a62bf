#pragma once

#include <csignal>
#include <future>
#include <thread>
#include <type_traits>
#include <utility>

#include "os/signals.h"

namespace muster::os {

/// Runs `call` on a thread of its own. Unlike std::async's, the future can be dropped before it is ready,
/// which gives a deadline to a library's call that has none. So `call` must own what it uses. Neither it nor
/// the threads that it starts get SIGPIPE.
template <typename Call>
auto run_detached(Call call) {
  std::packaged_task<std::invoke_result_t<Call>()> task([call = std::move(call)] {
    mask_signals({SIGPIPE});
    return call();
  });
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

}  // namespace muster::os
