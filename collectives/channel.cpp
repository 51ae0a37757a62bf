#include "collectives/channel.h"

#include <utility>
#include <vector>

#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>

#include "cluster/vital_signs.h"

namespace muster::collectives {

Channel::Channel(Rendezvous rendezvous, ConnectOptions options)
    : rendezvous_(std::move(rendezvous)),
      options_(std::move(options)),
      backend_(connect_backend(rendezvous_, options_)) {
  backend_->barrier();  // rank 0 serves the store, so it must not exit before all are done with that
}

void Channel::use_nccl(std::optional<nccl::Route> route) {
  if (rendezvous_.size() > 1) route_ = std::move(route);
}

std::function<void()> Channel::start(const Call& call, const at::Tensor& input, const at::Tensor& output,
                                     Pace pace) {
  cluster::count_collective();
  if (call.over_nccl) return start_on_gpu(call, input, output);
  if (options_.check_calls) queue_.add(comparison(call));
  const OperationQueue::Ticket ticket = queue_.add([backend = backend_, call, input, output] {
    const c10::InferenceMode any_tensor_may_be_written;
    backend->run(call, input, output);
  });
  if (pace == Pace::Background) queue_.run_in_background();
  return [this, ticket] { queue_.wait(ticket); };
}

std::function<void()> Channel::start_on_gpu(const Call& call, const at::Tensor& input,
                                            const at::Tensor& output) {
  // NCCL's own start-up neither has a deadline nor names a rank, so the ranks meet here before it.
  std::optional<cluster::Waiting> waiting;
  if (options_.check_calls || !nccl_) {
    waiting.emplace();
    queue_.run(comparison(call));
  }
  if (!nccl_) nccl_ = std::make_unique<nccl::NcclBackend>(rendezvous_.within("nccl"), route_.value());
  return nccl_->start(call, input, output);
}

// Whatever the ranks are about to call, this exchange is the same on all of them.
OperationQueue::Operation Channel::comparison(const Call& call) const {
  return [backend = backend_, members = rendezvous_.members(), own = call]() mutable {
    std::vector<Call> all(members.size());
    const auto bytes = [](Call* calls, std::size_t count) {
      return at::from_blob(calls, {static_cast<std::int64_t>(count * sizeof(Call))}, at::kByte);
    };
    try {
      backend->run({.kind = Call::Kind::AllGather, .elements = sizeof(Call)}, bytes(&own, 1),
                   bytes(all.data(), all.size()));
    } catch (const PeerError& error) {
      throw PeerError("before " + own.describe() + ", " + error.what());
    }
    for (std::size_t rank = 1; rank < all.size(); ++rank) {
      check_agreement(members[0], all[0], members[rank], all[rank]);
    }
  };
}

at::Tensor Channel::allocate(std::int64_t elements, at::ScalarType type) {
  cluster::count_collective();
  const cluster::Waiting waiting;
  if (options_.check_calls) {
    queue_.add(comparison({.kind = Call::Kind::Allocate, .type = type, .elements = elements}));
  }
  at::Tensor tensor;
  queue_.run([&] { tensor = backend_->allocate(elements, type); });
  return tensor;
}

std::shared_ptr<Channel> Channel::among(const std::vector<int>& ranks) {
  const cluster::Waiting waiting;
  const Rendezvous place = rendezvous_.within("channel " + std::to_string(children_++));
  auto part = std::make_shared<Channel>(place.among(ranks), options_);
  part->use_nccl(route_);
  return part;
}

}  // namespace muster::collectives
