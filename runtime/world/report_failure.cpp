#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <string>
#include <thread>

#include <c10/util/Exception.h>
#include <muster/error.h>
#include <muster/report_failure.h>

#include "cluster/rank_environment.h"
#include "cluster/vital_signs.h"
#include "runtime/world/uncaught.h"

namespace muster {
namespace {

// A rank with bad input of its own is a first cause after all, so it speaks before those that then miss it.
constexpr std::chrono::seconds kInputEchoDelay(3);
constexpr std::chrono::seconds kPeerEchoDelay(6);

cluster::RankEnvironment environment_or_alone() {
  try {
    return cluster::read_rank_environment(cluster::process_variables());
  } catch (const InputError&) {
    return {};
  }
}

bool is_ours(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error&) {
    return true;
  } catch (...) {
    return false;
  }
}

// The stack has not been unwound and other threads still run, so static objects must not be destroyed.
[[noreturn]] void end_by_exception() {
  const std::exception_ptr exception = std::current_exception();
  if (!exception) __gnu_cxx::__verbose_terminate_handler();
  std::cout.flush();
  std::fflush(stdout);
  const int status = report_failure();
  if (!is_ours(exception)) std::abort();
  std::_Exit(status);
}

}  // namespace

void startup::report_uncaught_exceptions() {
  if (std::get_terminate() == __gnu_cxx::__verbose_terminate_handler) std::set_terminate(end_by_exception);
}

int report_failure() {
  const cluster::RankEnvironment self = environment_or_alone();
  std::string message = "an exception of an unknown type";
  int status = 1;
  std::chrono::seconds delay(0);
  try {
    throw;
  } catch (const Preempted& notice) {
    if (self.rank == 0) std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, notice.what());
    return kExitPreempted;
  } catch (const InputError& error) {
    message = error.what();
    status = kExitBadInput;
    if (self.rank != 0) delay = kInputEchoDelay;
  } catch (const PeerError& error) {
    message = error.what();
    delay = kPeerEchoDelay;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the message above stands
  }
  if (delay.count() > 0) {
    const cluster::Waiting for_the_first_cause;
    std::this_thread::sleep_for(delay);
  }

  std::ranges::replace(message, '\n', ' ');
  std::string line = program_invocation_short_name;
  if (self.world_size > 1) line += " (rank " + std::to_string(self.rank) + ")";
  std::fputs((line + ": " + message + "\n").c_str(), stderr);
  return status;
}

}  // namespace muster
