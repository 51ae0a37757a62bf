#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <array>
#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "os/exit_status.h"

namespace muster::os {

struct ProcessOptions {
  /// The file to run. It is not looked for in PATH, and no shell is involved.
  std::string path;
  /// All of argv, from the program's name on.
  std::vector<std::string> arguments;
  std::map<std::string, std::string, std::less<>> environment;
  /// Its stdin, stdout and stderr. It inherits no other descriptor.
  std::array<int, 3> streams;
  /// The process always leads a new process group. With this it also leaves the terminal behind.
  bool new_session = false;
  /// Whether it gets SIGKILL when the thread that started it ends.
  bool dies_with_parent = false;
  std::optional<rlimit> descriptor_limit{};
  /// If not empty, where it starts. A relative `path` is taken from there.
  std::string directory{};
  /// If not empty, the only CPUs on which it may run.
  std::vector<int> cpus{};
};

/// The process was made, but its program could not be loaded.
class ExecError : public std::system_error {
 public:
  using std::system_error::system_error;
};

/// Starts a child with no signal blocked or ignored, and returns once its program is loaded. The caller must
/// reap it: see ChildProcess and Subreaper. Throws ExecError, or std::system_error for lack of resources.
[[nodiscard]] pid_t start_process(const ProcessOptions& options);

/// Looks for `name` as a shell in `directory` would, in the folders of `search_path`. A file that may not be
/// run is the last resort, so that the error says what is wrong with it.
std::optional<std::string> find_program(const std::string& name, const std::string& search_path,
                                        const std::string& directory = ".");

/// Owns a child process. SIGCHLD must be blocked in all threads.
class ChildProcess {
 public:
  explicit ChildProcess(pid_t pid) : pid_(pid) {}
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { end({}); }

  /// How the child has ended, if it has. It does not wait.
  std::optional<ExitStatus> poll();
  /// Sends `signal` to the process group that the child leads, unless the child has been reaped.
  void signal_group(int signal) const;
  /// Gives the child `patience` to end by itself, kills it if it does not, and says how it ended.
  ExitStatus end(std::chrono::milliseconds patience);

 private:
  bool reap_within(std::chrono::milliseconds limit);

  pid_t pid_;
  std::optional<ExitStatus> status_;
};

/// Lets this process open as many descriptors as the hard limit allows, and returns the limit as it was.
rlimit raise_descriptor_limit();

}  // namespace muster::os
