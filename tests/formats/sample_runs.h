#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include "formats/checkpoint_folder.h"

namespace muster::formats {

inline constexpr const char* kModelFile = "model.safetensors";

/// What `run` saves at `step`.
inline std::string sample_model(std::int64_t step, const std::string& run = "a") {
  return "the weights of " + run + " at step " + std::to_string(step);
}

/// Commits the model, as a head and a view, and a second file of `ballast` bytes.
inline void save_sample(CheckpointFolder& folder, std::int64_t step, const std::string& run = "a",
                        std::size_t ballast = 10) {
  const std::string model = sample_model(step, run);
  folder.commit({.step = step, .settings = {{"run", run}}},
                {{kModelFile, {.head = model.substr(0, 4), .rest = {std::string_view(model).substr(4)}}},
                 {"optimizer.safetensors", {.head = std::string(ballast, 'o')}}});
}

inline JobIdentity attempt_of(const std::string& job, std::int64_t attempt = 0) {
  return {.launch = "muster:" + job, .attempt = attempt};
}

/// For a process on a simulated disk. It waits for nobody, and its lease never makes a call of its own.
inline CheckpointFolderOptions simulated(FileSystem& process, JobIdentity job,
                                         const std::string& host = "node1") {
  return {.claim = {.job = std::move(job),
                    .process = {.host = host, .boot = "boot of " + host, .pid = 7},
                    .patience = {},
                    .renewal = {}},
          .storage = Storage(process)};
}

inline void wait_until(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited in vain");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

/// Runs a function in a process of its own, which exits with what that returns and lives two minutes at most.
class Forked {
 public:
  explicit Forked(const std::function<int()>& body) : pid_(::fork()) {
    if (pid_ < 0) throw std::runtime_error("cannot fork");
    if (pid_ > 0) return;
    ::alarm(120);
    try {
      ::_exit(body());
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      ::_exit(99);
    }
  }
  Forked(const Forked&) = delete;
  Forked& operator=(const Forked&) = delete;
  ~Forked() {
    if (pid_ == 0) return;
    signal(SIGKILL);
    wait();
  }

  pid_t pid() const { return pid_; }
  void signal(int number) const { ::kill(pid_, number); }

  /// The exit status, or 128 plus the signal.
  int wait() {
    int status = 0;
    ::waitpid(std::exchange(pid_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }

 private:
  pid_t pid_;
};

}  // namespace muster::formats
