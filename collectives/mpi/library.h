#pragma once

#include <mpi.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <vector>

namespace muster::collectives::mpi {

/// Throws PeerError unless `status` is MPI_SUCCESS.
void check(int status);

/// The way into MPI for all threads, on which no wait outlasts its timeout.
///
/// Calls are made one at a time, so that it does not matter for how many threads a program has set MPI up
/// itself. None of them may therefore wait for another rank.
class Library {
 public:
  using Duration = std::chrono::milliseconds;

  /// Returns `action()`, which calls MPI. Throws Error once the library is closed.
  template <typename Action>
  auto use(const Action& action) {
    const std::unique_lock lock = enter();
    return action();
  }

  /// Uses `is_done` over and over, sleeping more and more in between. Returns false after `timeout`.
  bool poll(Duration timeout, const std::function<bool()>& is_done);

  /// The communicator of `members`, which are ranks of `parent` and must all be about to call this.
  MPI_Comm make_communicator(MPI_Comm parent, const std::vector<int>& members, int tag, Duration timeout);

  /// Keeps all threads out of MPI from now on.
  void close();
  bool is_closed() const { return closed_; }

 private:
  std::unique_lock<std::timed_mutex> enter();

  std::timed_mutex mutex_;
  std::atomic<bool> closed_ = false;
};

/// Whether `request` has completed. For use within Library::poll().
bool is_complete(MPI_Request& request);

}  // namespace muster::collectives::mpi
