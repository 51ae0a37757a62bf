#include "os/at_exit.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <new>
#include <thread>
#include <utility>

namespace muster::os {

void at_exit(std::function<void(int status)> action) {
  struct Entry {
    std::function<void(int)> action;
    pid_t process;
  };
  const auto run = [](int status, void* argument) {
    const std::unique_ptr<Entry> entry(static_cast<Entry*>(argument));
    if (entry->process == ::getpid()) entry->action(status);
  };
  if (::on_exit(run, new Entry{std::move(action), ::getpid()}) != 0) throw std::bad_alloc();
}

void exit_after(std::chrono::milliseconds patience, const char* call) {
  std::thread([patience, call] {
    std::this_thread::sleep_for(patience);
    std::fprintf(stderr, "%s: stuck in %s\n", program_invocation_short_name, call);
    std::_Exit(1);
  }).detach();
}

}  // namespace muster::os
