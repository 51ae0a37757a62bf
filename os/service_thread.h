#pragma once

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <thread>

namespace muster::os {

/// Runs `serve` on a thread that takes none of the program's signals, and that nobody waits for. Returns
/// false if no thread can be had.
inline bool start_service_thread(void (*serve)()) {
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  bool started = true;
  try {
    std::thread(serve).detach();
  } catch (const std::system_error&) {
    started = false;
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return started;
}

}  // namespace muster::os
