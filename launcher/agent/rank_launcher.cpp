#include "launcher/agent/rank_launcher.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <sstream>
#include <utility>

#include "launcher/exit_statuses.h"
#include "launcher/plan/spelling.h"
#include "os/host.h"
#include "os/pipe.h"

namespace muster::launcher {
namespace {

/// Looks in PATH and then, as mpirun does, in the working directory. A file that may not be run is the last
/// resort, so that the error says what is wrong with it.
std::optional<std::string> find_program(const cluster::Start& start) {
  const std::string& name = start.command.at(0);
  if (name.find('/') != std::string::npos) {
    return ::access(name.c_str(), F_OK) == 0 || errno != ENOENT ? std::optional(name) : std::nullopt;
  }

  const auto variable = start.environment.find("PATH");
  std::istringstream folders((variable != start.environment.end() ? variable->second : "/usr/bin:/bin") +
                             ":.");
  std::optional<std::string> last_resort;
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string path = (folder.empty() ? "." : folder) + "/" + name;
    struct stat file{};
    if (::stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) continue;
    if (::access(path.c_str(), X_OK) == 0) return path;
    if (!last_resort) last_resort = path;
  }
  return last_resort;
}

class ProgramNotFound : public std::system_error {
 public:
  ProgramNotFound() : std::system_error(std::make_error_code(std::errc::no_such_file_or_directory)) {}
};

os::ProcessOptions shared_options(const cluster::Start& start, rlimit descriptor_limit) {
  const std::optional<std::string> path = find_program(start);
  if (!path) throw ProgramNotFound();
  cluster::Variables environment = start.environment;
  const int threads = std::max(1, os::usable_cores() / static_cast<int>(start.ranks.size()));
  environment.try_emplace("OMP_NUM_THREADS", std::to_string(threads));
  return {.path = *path,
          .arguments = start.command,
          .environment = std::move(environment),
          .streams = {},
          .dies_with_parent = true,
          .descriptor_limit = descriptor_limit};
}

}  // namespace

RankLauncher::RankLauncher(const cluster::Start& start, rlimit descriptor_limit)
    : start_(start), options_(shared_options(start, descriptor_limit)) {}

StartedRank RankLauncher::start(int local_rank) {
  const int rank = start_.ranks[local_rank];
  cluster::write_rank_environment({.rank = rank,
                                   .world_size = start_.world_size,
                                   .local_rank = local_rank,
                                   .local_size = static_cast<int>(start_.ranks.size()),
                                   .master_address = start_.master_address,
                                   .master_port = start_.master_port,
                                   .restart_count = start_.attempt,
                                   .terminal_columns = start_.terminal_columns},
                                  options_.environment);
  os::Pipe in;
  os::Pipe out;
  os::Pipe err;
  if (rank != 0) {
    in.write_end.reset();
    in.read_end.reset(::open("/dev/null", O_RDONLY | O_CLOEXEC));
    if (!in.read_end) os::throw_errno("cannot open /dev/null");
  }
  options_.streams = {in.read_end.get(), out.write_end.get(), err.write_end.get()};
  return {os::start_process(options_), std::move(in.write_end), std::move(out.read_end),
          std::move(err.read_end)};
}

cluster::StartFailed explain_start_failure(const std::system_error& error, const cluster::Start& start) {
  const std::string program = in_quotes(start.command.at(0));
  if (dynamic_cast<const ProgramNotFound*>(&error))
    return {kExitNotFound, "program " + program + " was not found"};
  if (dynamic_cast<const os::ExecError*>(&error)) {
    const bool lacks_interpreter = error.code() == std::errc::no_such_file_or_directory;
    return {kExitCannotRun,
            "program " + program + " cannot be run: " +
                (lacks_interpreter ? "its interpreter was not found" : error.code().message())};
  }
  std::string reason = error.what();
  if (error.code() == std::errc::too_many_files_open) reason += "; use fewer ranks or raise `ulimit -Hn`";
  if (error.code() == std::errc::resource_unavailable_try_again)
    reason += "; use fewer ranks or raise `ulimit -u`";
  return {kExitNoResources, reason};
}

}  // namespace muster::launcher
