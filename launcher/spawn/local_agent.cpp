#include "launcher/spawn/local_agent.h"

#include <unistd.h>

#include <utility>

#include "cluster/rank_environment.h"
#include "launcher/agent/agent.h"
#include "os/pipe.h"

namespace muster::launcher {

SpawnedAgent spawn_local_agent() {
  os::Pipe to_agent;
  os::Pipe from_agent;
  // /proc/self/exe still names this binary after its file has been replaced by a new build.
  const pid_t pid =
      os::start_process({.path = "/proc/self/exe",
                         .arguments = {"muster", std::string(kAgentFlag)},
                         .environment = cluster::process_variables(),
                         .streams = {to_agent.read_end.get(), from_agent.write_end.get(), STDERR_FILENO},
                         .new_session = true});
  return {std::make_unique<os::ChildProcess>(pid),
          {std::move(from_agent.read_end), std::move(to_agent.write_end)}};
}

}  // namespace muster::launcher
