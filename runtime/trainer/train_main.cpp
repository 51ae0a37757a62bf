#include <string>

#include <muster/report_failure.h>
#include <muster/train_main.h>

#include "collectives/rendezvous.h"
#include "os/tcp.h"
#include "runtime/trainer/config/command_line.h"
#include "runtime/trainer/job.h"

namespace muster {
namespace {

// The World's options are in the config, so the ranks meet once before they make it.
collectives::Rendezvous meet_before_the_world() {
  cluster::RankEnvironment environment = cluster::read_rank_environment(cluster::process_variables());
  // A job with a name uses its port only to point the way to the store. So the port is free again before any
  // rank goes on to the World's meeting.
  if (environment.job.empty() && !environment.launcher_serves_store) {
    environment.job = "config";
    // Rank 0 then looks for itself, which it may not be able to do at the address that other hosts use.
    if (environment.rank == 0 && environment.local_size < environment.world_size) {
      environment.master_address = os::kLoopback;
    }
  }
  return {environment, WorldOptions().timeout};
}

// Other hosts need no copy of the file, and cannot have a stale one.
std::string text_from_rank0(const std::string& file) {
  constexpr char kText = 't';
  constexpr char kError = 'e';
  const collectives::Rendezvous ranks = meet_before_the_world();
  std::string message;
  try {
    if (ranks.rank() == 0) message = kText + config::read_text(file);
  } catch (const InputError& error) {
    message = kError + std::string(error.what());
  }
  message = ranks.all_gather("config", message).front();
  if (message.starts_with(kError)) throw InputError(message.substr(1));
  return message.substr(1);
}

}  // namespace

int train_main(int argc, const char* const* argv, const Registry& registry) try {
  if (const auto line = config::parse_command_line(argc, argv)) {
    job::run(job::read_recipe({line->file, text_from_rank0(line->file), line->settings}, registry));
  }
  return 0;
} catch (...) {
  return report_failure();
}

int train_main(int argc, const char* const* argv) { return train_main(argc, argv, built_in_registry()); }

}  // namespace muster
