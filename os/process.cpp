#include "os/process.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <span>
#include <sstream>

#include "os/pipe.h"
#include "os/signals.h"

namespace muster::os {
namespace {

/// A process in uninterruptible sleep outlasts SIGKILL. It is then left for init to reap.
constexpr std::chrono::seconds kDyingTime{5};

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<cpu_set_t> mask_of(const std::vector<int>& cpus) {
  std::vector<cpu_set_t> mask(cpus.empty() ? 0 : std::ranges::max(cpus) / CPU_SETSIZE + 1);
  for (const int cpu : cpus) CPU_SET_S(cpu, mask.size() * sizeof(cpu_set_t), mask.data());
  return mask;
}

void restore_default_signals() {
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

/// Runs between fork and exec, so it must not allocate. If exec fails, errno goes to `error_pipe`.
[[noreturn]] void become(const ProcessOptions& options, char** argv, char** envp,
                         std::span<const cpu_set_t> cpus, pid_t parent, int error_pipe) {
  options.new_session ? ::setsid() : ::setpgid(0, 0);
  if (options.dies_with_parent) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) ::_exit(1);
  }

  constexpr int kErrorPipe = 3;
  for (int stream = 0; stream < kErrorPipe; ++stream) ::dup2(options.streams[stream], stream);
  ::dup2(error_pipe, kErrorPipe);
  ::fcntl(kErrorPipe, F_SETFD, FD_CLOEXEC);
  ::closefrom(kErrorPipe + 1);
  if (options.descriptor_limit) ::setrlimit(RLIMIT_NOFILE, &*options.descriptor_limit);
  restore_default_signals();

  if ((options.directory.empty() || ::chdir(options.directory.c_str()) == 0) &&
      (cpus.empty() || ::sched_setaffinity(0, cpus.size_bytes(), cpus.data()) == 0)) {
    ::execve(options.path.c_str(), argv, envp);
  }
  const int error = errno;
  [[maybe_unused]] const ssize_t written = ::write(kErrorPipe, &error, sizeof error);
  ::_exit(1);
}

}  // namespace

pid_t start_process(const ProcessOptions& options) {
  std::vector<std::string> arguments = options.arguments;
  std::vector<std::string> variables;
  variables.reserve(options.environment.size());
  for (const auto& [name, value] : options.environment) variables.emplace_back(name + '=').append(value);
  std::vector<char*> argv = pointers_to(arguments);
  std::vector<char*> envp = pointers_to(variables);
  const std::vector<cpu_set_t> cpus = mask_of(options.cpus);

  Pipe errors;
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) throw_errno("cannot make a process");
  if (child == 0) become(options, argv.data(), envp.data(), cpus, parent, errors.write_end.get());

  errors.write_end.reset();
  int error = 0;
  if (TEMP_FAILURE_RETRY(::read(errors.read_end.get(), &error, sizeof error)) <= 0) return child;
  ::waitpid(child, nullptr, 0);
  throw ExecError(error, std::generic_category(), "cannot run " + options.path);
}

std::optional<std::string> find_program(const std::string& name, const std::string& search_path,
                                        const std::string& directory) {
  const auto from_directory = [&](const std::string& path) {
    return path.starts_with('/') ? path : directory + "/" + path;
  };
  if (name.find('/') != std::string::npos) {
    const bool absent = ::access(from_directory(name).c_str(), F_OK) != 0 && errno == ENOENT;
    return absent ? std::nullopt : std::optional(from_directory(name));
  }
  std::istringstream folders(search_path);
  std::optional<std::string> last_resort;
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string path = from_directory((folder.empty() ? "." : folder) + "/" + name);
    struct stat file{};
    if (::stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) continue;
    if (::access(path.c_str(), X_OK) == 0) return path;
    if (!last_resort) last_resort = path;
  }
  return last_resort;
}

std::optional<ExitStatus> ChildProcess::poll() {
  if (!status_) reap_within({});
  return status_;
}

void ChildProcess::signal_group(int signal) const {
  if (!status_) ::killpg(pid_, signal);
}

ExitStatus ChildProcess::end(std::chrono::milliseconds patience) {
  if (!status_ && !reap_within(patience)) {
    ::kill(pid_, SIGKILL);
    if (!reap_within(kDyingTime)) status_ = {.signal = SIGKILL};
  }
  return *status_;
}

bool ChildProcess::reap_within(std::chrono::milliseconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  int status = 0;
  while (::waitpid(pid_, &status, WNOHANG) == 0) {
    if (!await_signal(SIGCHLD, deadline)) return false;
  }
  status_ = ExitStatus::from_wait_status(status);
  return true;
}

rlimit raise_descriptor_limit() {
  rlimit before{};
  ::getrlimit(RLIMIT_NOFILE, &before);
  const rlimit raised{before.rlim_max, before.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &raised);
  return before;
}

}  // namespace muster::os
