#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include <muster/state_dict.h>
#include <muster/world.h>

namespace muster::checkpoint {

/// Where the state of a part lies before it is gathered.
enum class Spread { Rank0, PerRank, Shares };

/// Copies the parts of a run, and has a thread bring the copies together on rank 0 while training goes on.
class Saver {
 public:
  /// Gets each part's whole state. It runs on that thread, on rank 0.
  using Write = std::function<void(const std::map<std::string, StateDict>&)>;

  /// Collective.
  explicit Saver(const World& world);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  ~Saver();

  /// Returns when the parts may change again. No save may be in flight. Collective.
  void begin(const Parts& parts, Write write);

  /// From begin() to finish().
  bool in_flight() const { return flight_ != nullptr; }
  /// Whether one is in flight, and finish() would return at once.
  bool has_ended() const;
  /// Waits until this rank has done its part, and throws what has failed in it.
  void finish();

  /// For a rank on its way out: waits likewise, but gives up on ranks that have stopped sending their shares.
  void finish_if_possible();

 private:
  struct Flight;

  const World& world_;
  std::optional<Communicator> channel_;       // in a world of several
  std::map<std::string, StateDict> buffers_;  // kept for the next save
  std::shared_ptr<Flight> flight_;
  std::thread thread_;
};

/// A per-rank part is one file, in which each rank's names start with this.
inline std::string prefix_of(int rank) { return c10::str("rank", rank, "."); }

}  // namespace muster::checkpoint
