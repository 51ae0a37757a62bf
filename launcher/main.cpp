#include <fcntl.h>
#include <unistd.h>

#include <exception>
#include <string>
#include <vector>

#include <muster/error.h>

#include "launcher/agent/agent.h"
#include "launcher/exit_statuses.h"
#include "launcher/plan/plan.h"
#include "launcher/supervisor/job.h"
#include "os/file_descriptor.h"
#include "os/host.h"

namespace muster::launcher {
namespace {

/// If stdin, stdout or stderr were left closed, the next pipe to be opened would take its place.
void occupy_standard_descriptors() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) < 0) os::throw_errno("cannot open /dev/null");
  }
}

int print(const std::string& text) { return os::write_all(STDOUT_FILENO, text) ? 0 : kExitOutputLost; }

int complain(const std::exception& error, int status) {
  static_cast<void>(os::write_all(STDERR_FILENO, std::string("muster: ") + error.what() + "\n"));
  return status;
}

int run(const std::vector<std::string>& words) {
  occupy_standard_descriptors();
  if (words.size() == 1 && words.front() == kAgentFlag) return run_agent();

  const CommandLine line = parse_command_line(words);
  if (line.request == CommandLine::Request::Help) return print(help_text());
  if (line.request == CommandLine::Request::Version) return print("muster " MUSTER_VERSION "\n");
  return run_job(make_plan(line, {os::host_name(), os::usable_cores(), cluster::process_variables()}));
}

}  // namespace
}  // namespace muster::launcher

int main(int argc, char** argv) {
  using namespace muster::launcher;
  try {
    return run({argv + 1, argv + argc});
  } catch (const muster::InputError& error) {
    return complain(error, muster::kExitBadInput);
  } catch (const std::exception& error) {
    return complain(error, kExitNoResources);
  }
}
