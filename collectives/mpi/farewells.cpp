#include "collectives/mpi/farewells.h"

#include "collectives/mpi/library.h"

namespace muster::collectives::mpi {

void Farewells::send(int rank, std::int64_t channel, std::int64_t operations) {
  Sending& sending = sending_.emplace_back(Sending{{channel, operations}});
  check(MPI_Issend(&sending.message, sizeof(Message), MPI_BYTE, rank, kTag, world_, &sending.request));
  exchange();
}

bool Farewells::has_left_within(std::int64_t channel, std::int64_t operations) {
  exchange();
  const auto found = heard_.find(channel);
  return found != heard_.end() && found->second <= operations;
}

bool Farewells::exchange() {
  while (true) {
    int has_come = 0;
    MPI_Message handle = MPI_MESSAGE_NULL;
    check(MPI_Improbe(MPI_ANY_SOURCE, kTag, world_, &has_come, &handle, MPI_STATUS_IGNORE));
    if (has_come == 0) break;
    Message message{};
    check(MPI_Mrecv(&message, sizeof message, MPI_BYTE, &handle,
                    MPI_STATUS_IGNORE));  // so short, it is all here
    heard_[message.channel] = message.operations;
  }
  sending_.remove_if([](Sending& sending) { return is_complete(sending.request); });
  return sending_.empty();
}

}  // namespace muster::collectives::mpi
