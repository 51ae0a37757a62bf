#pragma once

#include <string>

namespace muster::os {

/// How a process ended: by `signal` if that is not 0, and otherwise by exiting with `code`.
struct ExitStatus {
  int code = 0;
  int signal = 0;

  static ExitStatus from_wait_status(int status);

  bool success() const { return code == 0 && signal == 0; }
  /// What a shell would put in `$?`.
  int shell_status() const { return signal != 0 ? 128 + signal : code; }
  /// "exited with status 3" or "was killed by SIGSEGV".
  std::string describe() const;
};

/// "SIGTERM", or "signal 40" for one that has no name.
std::string signal_name(int signal);

}  // namespace muster::os
