#include "collectives/mpi/library.h"

#include <algorithm>
#include <array>
#include <string>
#include <thread>

#include <muster/error.h>

#include "os/detached.h"

namespace muster::collectives::mpi {
namespace {

using Clock = std::chrono::steady_clock;

// MPI moves data only while it is called. A sleep that is a small part of the wait so far costs little time,
// and a long wait little processor.
void pause_after(Clock::duration waited) {
  constexpr Clock::duration kSpin = std::chrono::milliseconds(1);
  constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(1);
  if (waited < kSpin) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::min(waited / 32, kLongestSleep));
  }
}

}  // namespace

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw PeerError(std::string("MPI reported ") + text.data());
}

bool is_complete(MPI_Request& request) {
  int complete = 0;
  check(MPI_Test(&request, &complete, MPI_STATUS_IGNORE));
  return complete != 0;
}

bool Library::poll(Duration timeout, const std::function<bool()>& is_done) {
  const Clock::time_point start = Clock::now();
  while (!use(is_done)) {
    const Clock::duration waited = Clock::now() - start;
    if (waited >= timeout) return false;
    pause_after(waited);
  }
  return true;
}

// MPI has no call for this that returns at once, so it is made on a thread that can be left behind.
MPI_Comm Library::make_communicator(MPI_Comm parent, const std::vector<int>& members, int tag,
                                    Duration timeout) {
  auto made = os::run_detached([this, parent, members, tag] {
    std::unique_lock lock = enter();
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Group part = MPI_GROUP_NULL;
    int threading = MPI_THREAD_SINGLE;
    check(MPI_Comm_group(parent, &all));
    check(MPI_Group_incl(all, static_cast<int>(members.size()), members.data(), &part));
    check(MPI_Query_thread(&threading));
    if (threading == MPI_THREAD_MULTIPLE) lock.unlock();
    MPI_Comm communicator = MPI_COMM_NULL;
    check(MPI_Comm_create_group(parent, part, tag, &communicator));
    check(MPI_Comm_set_errhandler(communicator, MPI_ERRORS_RETURN));
    MPI_Group_free(&part);
    MPI_Group_free(&all);
    return communicator;
  });
  if (made.wait_for(timeout) == std::future_status::ready) return made.get();
  closed_ = true;  // that thread may have the lock for good
  throw PeerError("a rank has died or is stuck while MPI makes a communicator");
}

void Library::close() {
  closed_ = true;
  const std::unique_lock last_call_is_over(mutex_, std::chrono::seconds(1));
}

std::unique_lock<std::timed_mutex> Library::enter() {
  std::unique_lock lock(mutex_, std::defer_lock);
  while (!closed_ && !lock.try_lock_for(std::chrono::milliseconds(100))) continue;
  if (closed_) throw Error("MPI cannot be used any more: it has been finalised, or has failed");
  return lock;
}

}  // namespace muster::collectives::mpi
