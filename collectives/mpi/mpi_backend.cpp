#include <algorithm>
#include <cstring>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "collectives/mpi/entry.h"
#include "collectives/mpi/reduction.h"
#include "collectives/mpi/session.h"

namespace muster::collectives::mpi {
namespace {

/// The most that one MPI call sends or receives.
constexpr std::size_t kPieceBytes = std::size_t{4} << 20;
constexpr std::chrono::milliseconds kTimeToPassOn(500);

/// The bytes of a tensor, as rows of one length.
struct Rows {
  std::byte* data;
  std::size_t count;
  std::size_t length;

  /// Copies `width` bytes from `offset` on, of each row, to lie side by side.
  void pack(std::size_t offset, std::size_t width, std::byte* packed) const {
    for (std::size_t row = 0; row < count; ++row)
      std::memcpy(packed + row * width, data + row * length + offset, width);
  }
  void unpack(std::size_t offset, std::size_t width, const std::byte* packed) const {
    for (std::size_t row = 0; row < count; ++row)
      std::memcpy(data + row * length + offset, packed + row * width, width);
  }
};

/// Data goes in pieces, through buffers of the back end's own. A collective cannot be cancelled, so after a
/// timeout MPI must be left with memory that nobody will free. Pieces also keep counts within an int, and
/// Open MPI has faster ways to reduce from one buffer to another than in place.
class MpiBackend final : public Backend {
 public:
  MpiBackend(const Rendezvous& rendezvous, std::int64_t channel)
      : session_(
            Session::join(rendezvous.members()[rendezvous.rank()], rendezvous.size(), rendezvous.timeout())),
        channel_(channel),
        rank_(rendezvous.rank()),
        members_(rendezvous.members()),
        timeout_(rendezvous.timeout()),
        communicator_(session_.library().make_communicator(session_.world(), members_, tag(), timeout_)) {
    session_.library().use([&] { session_.open_channels()[channel_] = [this] { bid_farewell(); }; });
  }

  ~MpiBackend() override {
    if (request_ != MPI_REQUEST_NULL) std::ignore = buffers_.release();
    try {
      session_.library().use([&] {
        session_.open_channels().erase(channel_);
        bid_farewell();
        if (request_ == MPI_REQUEST_NULL) MPI_Comm_free(&communicator_);
      });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the program has finalised MPI, or it has failed
    }
  }

  std::string_view name() const override { return "mpi"; }

  void run(const Call& call, const at::Tensor& input, const at::Tensor& output) override {
    if (call.kind == Call::Kind::Barrier) return complete(call, 0);
    const bool broadcasts = call.kind == Call::Kind::Broadcast;
    const Rows from = rows_of(input, call.kind == Call::Kind::ReduceScatter);
    const Rows to = rows_of(output, call.kind == Call::Kind::AllGather);
    const std::size_t rows = std::max(from.count, to.count);
    const std::size_t element = c10::elementSize(call.type);
    const std::size_t most = std::max(kPieceBytes / rows / element, std::size_t{1}) * element;
    for (std::size_t offset = 0; offset < from.length; offset += most) {
      const std::size_t width = std::min(most, from.length - offset);
      buffers_->make_room(from.count * width, to.count * width);
      if (!broadcasts || rank_ == call.root) from.pack(offset, width, buffers_->sent.data());
      complete(call, width);
      if (!broadcasts || rank_ != call.root) to.unpack(offset, width, buffers_->received.data());
    }
  }

 private:
  struct Buffers {
    std::vector<std::byte> sent;
    std::vector<std::byte> received;

    void make_room(std::size_t to_send, std::size_t to_receive) {
      sent.resize(std::max(sent.size(), to_send));
      received.resize(std::max(received.size(), to_receive));
    }
  };

  /// Tells apart communicators that are being made at the same time. Every MPI has tags up to 32767.
  int tag() const { return Farewells::kTag + 1 + static_cast<int>(channel_ % 32749); }

  Rows rows_of(const at::Tensor& tensor, bool one_for_each_rank) const {
    const std::size_t count = one_for_each_rank ? members_.size() : 1;
    return {static_cast<std::byte*>(tensor.data_ptr()), count, tensor.nbytes() / count};
  }

  /// `width` is the number of bytes in a row of the buffers.
  int begin(const Call& call, std::size_t width) {
    void* sent = buffers_->sent.data();
    void* received = buffers_->received.data();
    const int bytes = static_cast<int>(width);
    switch (call.kind) {
      case Call::Kind::Broadcast:
        return MPI_Ibcast(rank_ == call.root ? sent : received, bytes, MPI_BYTE, call.root, communicator_,
                          &request_);
      case Call::Kind::AllGather:
        return MPI_Iallgather(sent, bytes, MPI_BYTE, received, bytes, MPI_BYTE, communicator_, &request_);
      case Call::Kind::AllReduce:
      case Call::Kind::ReduceScatter: {
        const Reduction how = reduction_for(call);
        const auto reduce = call.kind == Call::Kind::AllReduce ? MPI_Iallreduce : MPI_Ireduce_scatter_block;
        const int elements = static_cast<int>(width / c10::elementSize(call.type));
        return reduce(sent, received, elements, how.type, how.op, communicator_, &request_);
      }
      default: return MPI_Ibarrier(communicator_, &request_);
    }
  }

  void complete(const Call& call, std::size_t width) {
    session_.library().use([&] { check(begin(call, width)); });
    const auto is_in_vain = [&] { return session_.farewells().has_left_within(channel_, operations_); };
    if (!session_.library().poll(timeout_, [&] { return is_complete(request_) || is_in_vain(); })) {
      throw PeerError("MPI timed out");
    }
    if (request_ != MPI_REQUEST_NULL) {
      // The word goes round at once, so that all ranks look for the absent one at the same time.
      session_.library().use([&] { bid_farewell(); });
      session_.library().poll(kTimeToPassOn, [&] { return session_.farewells().exchange(); });
      throw PeerError("a rank has left");
    }
    ++operations_;
  }

  void bid_farewell() {
    session_.farewells().send(members_[(rank_ + 1) % members_.size()], channel_, operations_);
  }

  Session& session_;
  std::int64_t channel_;
  int rank_;
  std::vector<int> members_;
  std::chrono::milliseconds timeout_;
  MPI_Comm communicator_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  std::unique_ptr<Buffers> buffers_ = std::make_unique<Buffers>();
  std::int64_t operations_ = 0;  // that have completed
};

std::unique_ptr<Backend> make_backend(const Rendezvous& rendezvous, std::int64_t channel) {
  return std::make_unique<MpiBackend>(rendezvous, channel);
}

}  // namespace

extern "C" const Entry muster_mpi = {make_backend};

}  // namespace muster::collectives::mpi
