// Prints what the supervisor costs for more and more simulated hosts, under the same faults for each job.
#include <cstdio>

#include "simulation.h"

int main() {
  using muster::launcher::Simulation;
  constexpr int kSeeds = 5;
  std::puts("hosts  attempts      events  ns an event  bytes a host");
  for (const int hosts : {100, 1000, 3000, 10'000}) {
    Simulation::Result sum;
    for (std::uint64_t seed = 1; seed <= kSeeds; ++seed) {
      const Simulation::Result one = Simulation({.seed = seed,
                                                 .hosts = hosts,
                                                 .policy = {.max_restarts = 100,
                                                            .fruitless_attempts = 0,
                                                            .hang_timeout = std::chrono::seconds(20),
                                                            .min_ranks = hosts},
                                                 .faults = 0.3,
                                                 .interruptions = false})
                                         .run();
      sum.attempts += one.attempts;
      sum.events += one.events;
      sum.time += one.time;
      sum.bytes += one.bytes;
    }
    std::printf("%5d  %8d  %10lld  %11.0f  %12zu\n", hosts, sum.attempts, static_cast<long long>(sum.events),
                sum.time.count() * 1e9 / static_cast<double>(sum.events), sum.bytes / kSeeds / hosts);
  }
}
