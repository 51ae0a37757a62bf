#include "collectives/connector.h"

#include <utility>

#include "collectives/channel.h"
#include "collectives/gloo/gloo_backend.h"
#include "collectives/shm/shm_backend.h"

namespace muster::collectives {
namespace {

class WorldOfOne final : public Backend {
 public:
  std::string_view name() const override { return "none"; }
  void all_reduce(const at::Tensor&, ReduceOp) override {}
  void broadcast(const at::Tensor&, int) override {}
  void all_gather(const at::Tensor& input, const at::Tensor& output) override { output.copy_(input); }
  void barrier() override {}
};

}  // namespace

Connector::Connector(cluster::RankEnvironment environment, ConnectOptions options)
    : environment_(std::move(environment)), options_(std::move(options)) {
  if (options_.backend != "auto" && options_.backend != "gloo" && options_.backend != "shm") {
    throw InputError("there is no back end '" + options_.backend + "'; choose auto, gloo or shm");
  }
  if (options_.timeout.count() <= 0) throw InputError("the timeout must be above zero");
  if (size() == 1) return;
  rendezvous_.emplace(environment_, options_.timeout);
  rendezvous_->all_gather("present", "");  // unlike a back end's start-up, this names those who are not
}

std::unique_ptr<Backend> Connector::connect() {
  if (size() == 1) return std::make_unique<WorldOfOne>();
  std::unique_ptr<Backend> backend = choose_and_connect();
  backend->barrier();  // rank 0 serves the rendezvous, so it must not exit before all are done with that
  return backend;
}

std::unique_ptr<Backend> Connector::choose_and_connect() {
  const bool one_host = environment_.local_size == size();
  if (options_.backend == "shm" || (options_.backend == "auto" && one_host)) {
    try {
      return shm::connect(next_meeting(), options_.notice);
    } catch (const shm::Unavailable& error) {
      if (options_.backend == "shm")
        throw InputError(std::string("cannot use shared memory: ") + error.what());
      options_.notice(std::string("falling back from shared memory to Gloo, which is slower: ") +
                      error.what());
      options_.backend = "gloo";
    }
  }
  return connect_gloo(next_meeting());
}

Rendezvous Connector::next_meeting() { return rendezvous_->within(std::to_string(meetings_++)); }

Communicator connect(const cluster::RankEnvironment& environment, const ConnectOptions& options) {
  return Communicator(std::make_shared<Channel>(std::make_shared<Connector>(environment, options)));
}

}  // namespace muster::collectives
