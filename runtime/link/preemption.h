#pragma once

#include <chrono>
#include <exception>
#include <memory>
#include <optional>
#include <string>

namespace muster::cluster {
class AllocationEnd;
}

namespace muster::link {

/// Notices that the job must make way. While one lives, SIGTERM and SIGUSR1 are only noted, also if they were
/// ignored before; a handler that the program had installed is still called. They have their former effect at
/// once in a forked child, and SIGTERM has it if the agent says that the attempt has failed.
///
/// Several may live at a time, in any threads; each belongs to one. If the last is destroyed by an exception,
/// a signal that was not acted on has its former effect then. Otherwise it is kept for the next.
class PreemptionWatch {
 public:
  /// Only rank 0 minds the end of the allocation, so that Slurm is not asked by all. Throws InputError if
  /// MUSTER_END_TIME makes no sense.
  explicit PreemptionWatch(int rank);
  PreemptionWatch(const PreemptionWatch&) = delete;
  PreemptionWatch& operator=(const PreemptionWatch&) = delete;
  ~PreemptionWatch();

  /// Why this rank thinks that the job must make way now: "got SIGTERM", or "the allocation ends in 41 s".
  /// `needed` is how long it would take to come to the next such question and to save then. It makes no
  /// system call but now and then on rank 0, which may wait a few seconds for Slurm before it first says yes.
  std::optional<std::string> reason(std::chrono::duration<double> needed);

  /// Until the allocation ends, on rank 0 and if that is known.
  std::optional<std::chrono::duration<double>> time_left() const;

  /// Every rank calls this once they have agreed to make way, before they save. From then on neither signal
  /// ends the process, even after the last watch has gone. A new watch starts afresh.
  void act();

 private:
  std::unique_ptr<cluster::AllocationEnd> allocation_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace muster::link
