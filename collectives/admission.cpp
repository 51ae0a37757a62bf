// Each rank draws a ticket from a counter in the store. Rank 0's names the world, and rank 0 writes it as the
// answer to every ticket. Nobody can have answered a ticket before it was drawn, so an answer is never stale.
#include "collectives/admission.h"

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include <muster/error.h>

#include "collectives/absence.h"
#include "collectives/discovery/sockets.h"

namespace muster::collectives {
namespace {

constexpr const char* kTickets = "muster/tickets";

std::string answer_key(std::int64_t ticket) { return "muster/answer/" + std::to_string(ticket); }

class Attendance {
 public:
  Attendance(c10d::Store& store, const cluster::RankEnvironment& self, std::chrono::milliseconds timeout)
      : store_(store), self_(self), timeout_(timeout), ticket_(store.add(kTickets, 1)) {}

  std::string prefix() const { return "muster/" + std::to_string(world_); }

  void call() {
    using std::chrono::milliseconds;
    world_ = ticket_;
    mark_present();
    const std::string answer = std::to_string(world_) + " " + std::to_string(self_.world_size);
    const auto deadline = std::chrono::steady_clock::now() + timeout_;
    std::int64_t answered = 0;
    for (milliseconds pause(1); store_.add(key("present"), 0) < self_.world_size;
         pause = std::min(2 * pause, milliseconds(8))) {
      for (const std::int64_t drawn = store_.add(kTickets, 0); answered < drawn;)
        store_.set(answer_key(++answered), answer);
      if (std::chrono::steady_clock::now() >= deadline) blame_the_absent();
      std::this_thread::sleep_for(pause);
    }
  }

  void answer() {
    if (!arrives(answer_key(ticket_))) throw PeerError(did_not_arrive({0}, timeout_) + " at start-up");
    int world_size = 0;
    std::istringstream(store_.get_to_str(answer_key(ticket_))) >> world_ >> world_size;
    if (world_size != self_.world_size) {
      throw InputError("rank 0 is in a world of " + std::to_string(world_size) + " but rank " +
                       std::to_string(self_.rank) + " in one of " + std::to_string(self_.world_size));
    }
    mark_present();
  }

  /// The store's own host reaches it at addresses that no other does, such as 127.0.1.1 or that of docker0.
  /// So the ranks there take the network over which a rank of another host has come.
  std::string local_address(const std::string& store_address) {
    std::string own = discovery::address_towards(store_address);
    if (self_.local_size == self_.world_size) return own;
    const bool beside_store = discovery::is_loopback(own) || own == store_address;
    // If the last rank to get here finds no visitor, the ranks share one host whatever their launcher says.
    if (!beside_store) store_.compareSet(key("visitor"), std::string(), own);
    if (store_.add(key("placed"), 1) == self_.world_size)
      store_.compareSet(key("visitor"), std::string(), store_address);
    if (!beside_store) return own;
    if (!arrives(key("visitor"))) blame_the_absent();
    return discovery::address_towards(store_.get_to_str(key("visitor")));
  }

 private:
  std::string key(const std::string& name) const { return prefix() + "/admission/" + name; }

  bool arrives(const std::string& key) {
    try {
      store_.wait({key}, timeout_);
      return true;
    } catch (const c10::DistStoreError&) {
      return false;
    }
  }

  void mark_present() {
    if (store_.add(key(std::to_string(self_.rank)), 1) > 1) {
      throw InputError("two processes have been started as rank " + std::to_string(self_.rank));
    }
    store_.add(key("present"), 1);
  }

  void blame_the_absent() {
    std::vector<int> absent;
    for (int rank = 0; rank < self_.world_size; ++rank) {
      if (!store_.check({key(std::to_string(rank))})) absent.push_back(rank);
    }
    if (absent.empty()) throw PeerError("a rank has died or is stuck at start-up");
    throw PeerError(did_not_arrive(absent, timeout_) + " at start-up");
  }

  c10d::Store& store_;
  const cluster::RankEnvironment& self_;
  std::chrono::milliseconds timeout_;
  std::int64_t ticket_;
  std::int64_t world_ = 0;
};

}  // namespace

Admission admit_ranks(c10d::Store& store, const std::string& store_address,
                      const cluster::RankEnvironment& environment, std::chrono::milliseconds timeout) {
  Attendance attendance(store, environment, timeout);
  if (environment.rank == 0) {
    attendance.call();
  } else {
    attendance.answer();
  }
  return {attendance.prefix(), attendance.local_address(store_address)};
}

}  // namespace muster::collectives
