#pragma once

#include <map>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <muster/error.h>

#include "launcher/plan/placement.h"
#include "launcher/plan/text.h"
#include "tests/throws.h"

namespace muster::launcher {

using Words = std::vector<std::string>;

/// Core i has the CPUs i and 100 + i, if it has two. The GPUs are divided among the sockets.
inline cluster::Hardware machine(int sockets, int cores_each, int gpus = 0, bool two_threads = false) {
  cluster::Hardware hardware{.gpus = std::vector<cluster::Gpu>(gpus)};
  for (int core = 0; core < sockets * cores_each; ++core) {
    const int socket = core / cores_each;
    hardware.cores.push_back({{core}, socket, core / 2});
    if (two_threads) hardware.cores.back().cpus.push_back(100 + core);
    for (int gpu = 0; gpu < gpus; ++gpu) {
      if (gpu * sockets / gpus == socket) hardware.gpus[gpu].near_cpus.push_back(core);
    }
  }
  return hardware;
}

/// An imagined place to run `muster`: the host head.example.org, among hosts that are all alike.
struct Site {
  std::map<std::string, std::string> files{};
  cluster::Variables environment{};
  cluster::Hardware hardware = machine(2, 4);

  Plan plan_of(const Words& words) const {
    const auto read_file = [this](const std::string& path) {
      if (!files.contains(path)) throw InputError("no such file");
      return files.at(path);
    };
    return make_plan(words, {.host_name = "head.example.org",
                             .addresses = {"10.0.0.9"},
                             .working_directory = "/work",
                             .environment = environment,
                             .read_file = read_file,
                             .can_run = [](const std::string& program) { return program != "missing"; }});
  }
  Plan plan(const std::string& line) const { return plan_of(shell_words("the test", line)); }

  Placement placement_of(const Plan& job) const {
    return place(job, std::vector(job.hosts.size(), hardware));
  }
  Placement placement(const std::string& line) const { return placement_of(plan(line)); }

  /// The short name of each rank's host.
  Words hosts_of(const Plan& job) const {
    const Placement placed = placement_of(job);
    std::map<int, std::string> by_rank;
    for (std::size_t host = 0; host < job.hosts.size(); ++host) {
      for (const auto& rank : placed.by_host[host])
        by_rank[rank.number] = split(job.hosts[host].name, ".")[0];
    }
    Words names;
    for (int rank = 0; rank < std::ssize(by_rank); ++rank) names.push_back(by_rank.at(rank));
    return names;
  }
  /// The same, joined by spaces.
  std::string hosts(const std::string& line) const {
    std::string text;
    for (const std::string& name : hosts_of(plan(line))) text += (text.empty() ? "" : " ") + name;
    return text;
  }

  void expect_refused(const std::string& line, const std::string& cause) const {
    EXPECT_THAT([&] { placement(line); }, throws<InputError>(cause)) << line;
  }
};

}  // namespace muster::launcher
