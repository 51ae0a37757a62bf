#include "launcher/supervisor/failure.h"

#include <csignal>

#include <muster/error.h>

#include "launcher/exit_statuses.h"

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

Failure Failure::of_rank(int rank, const std::string& host, os::ExitStatus status) {
  const std::string how = status.describe() + (status.code == kExitBadInput ? " (bad input)" : "");
  return of_rank(kind_of(status), rank, host, how, status.shell_status());
}

Failure Failure::of_rank(Kind kind, int rank, const std::string& host, const std::string& how, int status) {
  return {kind, "rank " + std::to_string(rank) + " on " + host + " " + how, status, rank};
}

Failure Failure::of_agent(Kind kind, const std::string& host, const std::string& how) {
  return {kind, "the agent on " + host + " " + how, kExitHostLost};
}

}  // namespace muster::launcher
