#include "launcher/supervisor/failure.h"

#include <csignal>

#include <muster/error.h>

#include "launcher/exit_statuses.h"
#include "os/exit_status.h"

namespace muster::launcher {
namespace {

Failure::Kind kind_of(os::ExitStatus status) {
  if (status.code == kExitBadInput) return Failure::Kind::Fatal;
  if (status.shell_status() == 128 + SIGTERM) return Failure::Kind::Terminated;
  // A lost peer shows as an error exit, as an uncaught exception, or as a write to a closed socket.
  const bool gave_up = status.signal == 0 || status.signal == SIGABRT || status.signal == SIGPIPE;
  return gave_up ? Failure::Kind::Suspect : Failure::Kind::Crash;
}

}  // namespace

Failure Failure::of_rank(const cluster::RankEnded& ended, const Place& place) {
  const os::ExitStatus status{ended.code, ended.signal};
  std::string how = status.describe();
  if (status.code == kExitBadInput) {
    how += " (bad input)";
  } else if (status.signal != 0) {  // a rank that exits has unwound, and has left its phase on the way
    how += whereabouts(ended.last);
  }
  return of_rank(kind_of(status), ended.rank, place, how, status.shell_status());
}

Failure Failure::of_rank(Kind kind, int rank, const Place& place, const std::string& how, int status) {
  return {kind, "rank " + std::to_string(rank) + " on " + place.name + " " + how, status, rank, place};
}

Failure Failure::of_agent(Kind kind, const Place& place, const std::string& how) {
  return {kind, "the agent on " + place.name + " " + how, kExitHostLost, std::nullopt, place};
}

std::string whereabouts(const cluster::RankSigns& signs) {
  if (signs.reporting != cluster::Reporting::Runtime) return "";
  const std::string doing = " while " + std::string(name_of(signs.phase));
  return signs.step > 0 ? " at step " + std::to_string(signs.step) + "," + doing : doing;
}

}  // namespace muster::launcher
