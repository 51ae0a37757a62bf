#include "collectives/shm/shm_backend.h"

#include <algorithm>
#include <array>
#include <system_error>
#include <utility>
#include <vector>

#include <ATen/ATen.h>

#include "collectives/shm/barrier.h"
#include "collectives/shm/reduce.h"

namespace muster::collectives::shm {
namespace {

// Private tensors cross in pieces of this size, which stay in the cache.
constexpr std::size_t kPieceBytes = std::size_t{128} << 10;
// Up to this size it is quicker that every rank reduces everything than that they meet a second time.
constexpr std::size_t kSmallBytes = std::size_t{4} << 10;
constexpr std::size_t kCacheLine = 64;

// What a rank shows the others in one round of the barrier. Each rank has two, for odd and even rounds, so it
// can fill the next while a slower rank still reads the last.
struct Tray {
  alignas(kCacheLine) Call call;
  alignas(kCacheLine) std::array<std::byte, kPieceBytes> data;
};

// The segment starts with a Seat and two Trays for each rank. Allocations follow.
std::size_t control_bytes(int ranks) { return whole_pages(ranks * (sizeof(Seat) + 2 * sizeof(Tray))); }

// One allocation: a part for each rank, `stride` bytes apart.
struct Allocation {
  std::weak_ptr<std::byte> memory;
  std::size_t offset;
  std::size_t stride;
};

std::byte* bytes_of(const at::Tensor& tensor) { return static_cast<std::byte*>(tensor.data_ptr()); }

class ShmBackend final : public Backend {
 public:
  ShmBackend(const Rendezvous& rendezvous, std::function<void(const std::string&)> notice)
      : rank_(rendezvous.rank()),
        size_(rendezvous.size()),
        members_(rendezvous.members()),
        notice_(std::move(notice)),
        used_(control_bytes(size_)),
        segment_(share_segment(rendezvous, used_)),
        control_(segment_->map(0, used_)),
        trays_(reinterpret_cast<Tray*>(control_.get() + size_ * sizeof(Seat))),
        barrier_(segment_, {reinterpret_cast<Seat*>(control_.get()), static_cast<std::size_t>(size_)},
                 rendezvous),
        arrays_(size_) {}

  std::string_view name() const override { return "shm"; }

  void run(const Call& call, const at::Tensor& input, const at::Tensor& output) override {
    switch (call.kind) {
      case Call::Kind::AllReduce: return all_reduce(call, output);
      case Call::Kind::Broadcast: return broadcast(call, output);
      case Call::Kind::AllGather: return all_gather(call, input, output);
      case Call::Kind::ReduceScatter: return reduce_scatter(call, input, output);
      default: return meet(call);
    }
  }

  at::Tensor allocate(std::int64_t elements, at::ScalarType type) override {
    const Call call{.kind = Call::Kind::Allocate, .type = type, .elements = elements};
    const std::size_t stride = whole_pages(std::max<std::int64_t>(elements, 1) * c10::elementSize(type));
    const std::size_t own = used_ + rank_ * stride;
    meet(call);
    std::shared_ptr<std::byte> memory;
    try {
      segment_->reserve(own, stride);  // by each rank for itself, so that the pages are near its cores
      memory = segment_->map(used_, size_ * stride);
    } catch (const std::system_error&) {
      memory = nullptr;
    }
    if (!all_say(memory != nullptr, call)) {
      segment_->release(own, stride);
      notice_("/dev/shm has no room for " + std::to_string((size_ * stride) >> 10) +
              " KiB of buffers, so they cross it in pieces, which is slower");
      return Backend::allocate(elements, type);
    }
    std::erase_if(allocations_, [](const Allocation& old) { return old.memory.expired(); });
    allocations_.push_back({memory, used_, stride});
    used_ += size_ * stride;
    const auto free = [segment = segment_, memory, own, stride](void*) { segment->release(own, stride); };
    return at::from_blob(memory.get() + rank_ * stride, {elements}, free, at::TensorOptions(type));
  }

 private:
  void all_reduce(Call call, const at::Tensor& tensor) {
    call.offset = locate(tensor);
    if (call.offset != Call::kPrivate) {
      meet(call);
      reduce_own_slice(call, tensor.numel());
      return;
    }
    in_pieces(tensor, [&](std::byte* piece, std::size_t bytes) {
      const std::size_t elements = bytes / tensor.element_size();
      std::copy_n(piece, bytes, next_tray().data.data());
      meet(call);
      for (int rank = 0; rank < size_; ++rank) arrays_[rank] = shown_by(rank).data.data();
      if (bytes <= kSmallBytes) {
        reduce({call.type, call.op, arrays_, std::span(&piece, 1), 0, elements});
      } else {
        reduce_own_slice(call, elements);
        std::copy_n(arrays_[rank_], bytes, piece);
      }
    });
  }

  void broadcast(const Call& call, const at::Tensor& tensor) {
    in_pieces(tensor, [&](std::byte* piece, std::size_t bytes) {
      if (rank_ == call.root) std::copy_n(piece, bytes, next_tray().data.data());
      meet(call);
      if (rank_ != call.root) std::copy_n(shown_by(call.root).data.data(), bytes, piece);
    });
  }

  void all_gather(const Call& call, const at::Tensor& input, const at::Tensor& output) {
    in_pieces(input, [&](const std::byte* piece, std::size_t bytes) {
      std::copy_n(piece, bytes, next_tray().data.data());
      meet(call);
      std::byte* column = bytes_of(output) + (piece - bytes_of(input));
      for (int rank = 0; rank < size_; ++rank) {
        std::copy_n(shown_by(rank).data.data(), bytes, column + rank * input.nbytes());
      }
    });
  }

  // A tray holds a piece of every rank's part.
  void reduce_scatter(const Call& call, const at::Tensor& input, const at::Tensor& output) {
    const std::size_t stride = kPieceBytes / size_ / sizeof(double) * sizeof(double);
    const auto reduce_piece = [&](std::byte* piece, std::size_t bytes) {
      const std::byte* column = bytes_of(input) + (piece - bytes_of(output));
      for (int rank = 0; rank < size_; ++rank) {
        std::copy_n(column + rank * output.nbytes(), bytes, next_tray().data.data() + rank * stride);
      }
      meet(call);
      for (int rank = 0; rank < size_; ++rank) arrays_[rank] = shown_by(rank).data.data() + rank_ * stride;
      reduce({call.type, call.op, arrays_, std::span(&piece, 1), 0, bytes / output.element_size()});
    };
    in_pieces(output, reduce_piece, stride);
  }

  Tray& next_tray() { return trays_[2 * rank_ + (barrier_.round() + 1) % 2]; }
  Tray& shown_by(int rank) { return trays_[2 * rank + barrier_.round() % 2]; }

  // Waits for all ranks, and throws on all of them unless they make the same call.
  void meet(const Call& call) {
    next_tray().call = call;
    barrier_.pass(call.name());
    for (int rank = 1; rank < size_; ++rank) {
      check_agreement(members_[0], shown_by(0).call, members_[rank], shown_by(rank).call);
    }
  }

  bool all_say(bool yes, const Call& call) {
    next_tray().data[0] = static_cast<std::byte>(yes);
    meet(call);
    for (int rank = 0; rank < size_; ++rank) yes = yes && shown_by(rank).data[0] != std::byte{0};
    return yes;
  }

  // Calls `visit` at least once, so that ranks with empty tensors meet too.
  template <typename Visit>
  static void in_pieces(const at::Tensor& tensor, const Visit& visit, std::size_t most = kPieceBytes) {
    std::size_t done = 0;
    do {
      visit(bytes_of(tensor) + done, std::min(most, tensor.nbytes() - done));
      done += most;
    } while (done < tensor.nbytes());
  }

  // If `tensor` lies in an allocation, points arrays_ at its twins on all ranks and returns its offset.
  std::int64_t locate(const at::Tensor& tensor) {
    for (const Allocation& allocation : allocations_) {
      const std::shared_ptr<std::byte> memory = allocation.memory.lock();
      if (!memory || tensor.numel() == 0) continue;
      const auto own_part = reinterpret_cast<std::uintptr_t>(memory.get() + rank_ * allocation.stride);
      const std::size_t within = reinterpret_cast<std::uintptr_t>(tensor.data_ptr()) - own_part;
      if (within >= allocation.stride) continue;
      for (int rank = 0; rank < size_; ++rank)
        arrays_[rank] = memory.get() + rank * allocation.stride + within;
      return static_cast<std::int64_t>(allocation.offset + within);
    }
    return Call::kPrivate;
  }

  // Reduces this rank's slice of arrays_ into all of them, and waits until the others have done theirs.
  void reduce_own_slice(const Call& call, std::size_t elements) {
    const std::size_t line = kCacheLine / c10::elementSize(call.type);  // no two ranks write to one line
    const std::size_t slice = ((elements + size_ - 1) / size_ + line - 1) / line * line;
    const std::size_t begin = std::min(elements, rank_ * slice);
    reduce({call.type, call.op, arrays_, arrays_, begin, std::min(elements, begin + slice)});
    barrier_.pass(call.name());
  }

  int rank_;
  int size_;
  std::vector<int> members_;
  std::function<void(const std::string&)> notice_;
  std::size_t used_;  // the end of the last allocation
  std::shared_ptr<Segment> segment_;
  std::shared_ptr<std::byte> control_;
  Tray* trays_;
  Barrier barrier_;
  std::vector<Allocation> allocations_;
  std::vector<std::byte*> arrays_;  // by rank: what the running operation reduces
};

}  // namespace

std::unique_ptr<Backend> connect(const Rendezvous& rendezvous,
                                 std::function<void(const std::string&)> notice) {
  return std::make_unique<ShmBackend>(rendezvous, std::move(notice));
}

}  // namespace muster::collectives::shm
