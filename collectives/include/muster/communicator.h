#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>
#include <muster/error.h>

namespace muster {

namespace collectives {
struct Channel;
}

enum class ReduceOp { Sum, Mean, Min, Max };

/// A collective operation that runs in the background.
class [[nodiscard]] Work {
 public:
  /// Returns when the operation is done, or throws what it threw. Leave its tensor alone until then.
  void wait() const;

 private:
  friend class Communicator;
  Work(std::shared_ptr<collectives::Channel> channel, std::uint64_t ticket);

  std::shared_ptr<collectives::Channel> channel_;
  std::uint64_t ticket_;
};

/// One ordered channel between all ranks; copies are handles to the same channel. World::communicator() gives
/// the first one.
///
/// Every rank must make the same calls in the same order, with tensors of the same size and type. Autograd
/// does not see the operations. If a rank dies, leaves, or stays away for WorldOptions::timeout, the others
/// throw PeerError, and so does every later call on the channel.
class Communicator {
 public:
  explicit Communicator(std::shared_ptr<collectives::Channel> channel);

  int rank() const;
  int size() const;
  /// "shm" or "gloo"; "none" in a world of one.
  std::string_view backend() const;

  /// Reduces `tensor` in place. All ranks get the same bits, and get them again from the same inputs. Takes
  /// float, double, half, bfloat16, int8, uint8, int32 and int64; Mean takes the first four.
  void all_reduce(const at::Tensor& tensor, ReduceOp op = ReduceOp::Sum) const;
  Work all_reduce_async(const at::Tensor& tensor, ReduceOp op = ReduceOp::Sum) const;

  /// Overwrites `tensor` with that of rank `root`.
  void broadcast(const at::Tensor& tensor, int root = 0) const;
  /// Overwrites `bytes`, of any length, with those of rank `root`.
  void broadcast(std::string& bytes, int root = 0) const;

  /// The tensors of all ranks, stacked along a new first dimension.
  at::Tensor all_gather(const at::Tensor& tensor) const;
  /// The bytes of all ranks, by rank. Their lengths may differ.
  std::vector<std::string> all_gather(std::string_view bytes) const;

  void barrier() const;

  /// A zeroed, flat tensor that this channel reduces fastest: with "shm" it lies in shared memory, where it
  /// and its contiguous views are reduced with no copy. Collective, too.
  at::Tensor allocate(std::int64_t elements, at::ScalarType type) const;

  /// A new channel between the same ranks, whose order of calls is independent of this one's. Collective,
  /// too.
  Communicator duplicate() const;

 private:
  std::shared_ptr<collectives::Channel> channel_;
};

}  // namespace muster
