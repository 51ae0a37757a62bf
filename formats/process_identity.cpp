#include "formats/process_identity.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <sstream>
#include <vector>

namespace muster::formats {
namespace {

struct ProcessStat {
  bool ended = false;
  std::string started;
};

std::optional<ProcessStat> stat_of(std::int64_t pid) {
  std::ifstream file("/proc/" + std::to_string(pid) + "/stat");
  std::string text;
  std::getline(file, text, '\0');
  // Fields 3, 20 and 22 of proc(5). The second, the program's name, may hold anything.
  std::istringstream after_name(text.substr(text.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(after_name), {});
  if (fields.size() < 20) return std::nullopt;
  return ProcessStat{.ended = fields[0] == "Z" && fields[17] == "1", .started = fields[19]};
}

}  // namespace

ProcessIdentity ProcessIdentity::of_this_process() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), HOST_NAME_MAX);
  ProcessIdentity self{.host = host.data(), .pid = ::getpid()};
  std::ifstream("/proc/sys/kernel/random/boot_id") >> self.boot;
  // A /proc that was mounted in another pid namespace speaks of other processes.
  std::error_code ignored;
  if (std::filesystem::read_symlink("/proc/self", ignored) != std::to_string(self.pid)) return self;
  if (const std::optional<ProcessStat> stat = stat_of(self.pid)) {
    self.pid_namespace = std::filesystem::read_symlink("/proc/self/ns/pid", ignored);
    self.started = stat->started;
  }
  return self;
}

ProcessIdentity::Life ProcessIdentity::life_as_seen_by(const ProcessIdentity& observer) const {
  if (!shares_kernel_with(observer) || host != observer.host || pid_namespace.empty() ||
      pid_namespace != observer.pid_namespace || pid < 1 || pid > INT_MAX) {
    return Life::Unknown;
  }
  if (const std::optional<ProcessStat> stat = stat_of(pid)) {
    return stat->started == started && !stat->ended ? Life::Alive : Life::Ended;
  }
  // /proc may hide the processes of other users.
  return ::kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH ? Life::Ended : Life::Unknown;
}

}  // namespace muster::formats
