#pragma once

#include <mpi.h>

#include <cstdint>
#include <list>
#include <map>

namespace muster::collectives::mpi {

/// A rank that leaves early waits in MPI_Finalize, where neither MPI nor the launcher finds fault with it. So
/// a rank that closes a channel tells the next one after how many operations, lest that wait for one more.
///
/// All members call MPI, so they are for use within Library::use() and Library::poll().
class Farewells {
 public:
  /// The tag of these messages in `world`.
  static constexpr int kTag = 0;

  explicit Farewells(MPI_Comm world) : world_(world) {}

  void send(int rank, std::int64_t channel, std::int64_t operations);

  /// Whether the rank before this one has closed `channel` after no more than so many operations.
  bool has_left_within(std::int64_t channel, std::int64_t operations);

  /// Takes in what has come, and returns whether all that this rank has sent has been taken in too.
  bool exchange();

 private:
  struct Message {
    std::int64_t channel;
    std::int64_t operations;
  };
  struct Sending {
    Message message;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  MPI_Comm world_;
  std::list<Sending> sending_;
  std::map<std::int64_t, std::int64_t> heard_;
};

}  // namespace muster::collectives::mpi
