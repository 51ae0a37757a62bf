#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

/// What can be learnt of other processes, mostly from /proc.
namespace muster::os {

struct Descendant {
  pid_t pid = 0;
  /// The child of this process that it descends from, or is.
  pid_t branch = 0;
  pid_t group = 0;
  /// As ps shows it: T if a signal has stopped it, t if a debugger has, Z if it has ended.
  char state = '?';
};

/// Finds the descendants of a subreaper. It remembers which processes are none, so that a look costs little
/// on a host with thousands.
class ProcessTree {
 public:
  std::vector<Descendant> descendants();

 private:
  /// With the inodes of their folders in /proc, which tell them from later processes with the same ids.
  std::map<pid_t, ino_t> strangers_;
};

std::vector<pid_t> all_processes();

// These are false of a process that is gone.
bool is_alive(pid_t pid);
/// Whether its main thread has left the program, while the kernel may still be freeing what it held.
bool is_exiting(pid_t pid);
/// Whether the file of its program has been removed, or replaced, since it started.
bool has_lost_its_program(pid_t pid);
bool ignores(pid_t pid, int signal);
bool catches(pid_t pid, int signal);
/// Whether a variable that the process was started with has this value.
bool was_started_with(pid_t pid, const std::string& value);

/// Signals a process that need not be a child, and returns whether that was done. `is_the_one` is asked once
/// the process has been pinned down, so the signal cannot go astray.
///
/// A process that is no child needs Linux 5.3, and before 6.9 any of its threads may get the signal.
bool signal_main_thread(pid_t pid, int signal, const std::function<bool()>& is_the_one);

}  // namespace muster::os
