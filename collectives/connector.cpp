#include "collectives/connector.h"

#include "collectives/gloo/gloo_backend.h"
#include "collectives/mpi/connect.h"
#include "collectives/roll_call.h"
#include "collectives/shm/shm_backend.h"
#include "collectives/two_level_backend.h"

namespace muster::collectives {
namespace {

class GroupOfOne final : public Backend {
 public:
  std::string_view name() const override { return "none"; }
  void run(const Call&, const at::Tensor& input, const at::Tensor& output) override {
    if (output.defined() && !output.is_same(input)) output.copy_(input);
  }
};

}  // namespace

std::unique_ptr<Backend> connect_backend(const Rendezvous& rendezvous, ConnectOptions& options) {
  if (rendezvous.size() == 1) return std::make_unique<GroupOfOne>();
  if (options.backend == "mpi") return with_roll_call(mpi::connect(rendezvous.within("mpi")), rendezvous);
  const std::ptrdiff_t hosts = std::ssize(rendezvous.ranks_by_host());
  try {
    if (options.backend == "shm" || (options.backend == "auto" && hosts == 1)) {
      return shm::connect(rendezvous.within("shm"), options.notice);
    }
    if (options.backend == "auto" && hosts < rendezvous.size()) {
      return with_roll_call(connect_two_levels(rendezvous.within("levels"), options.notice), rendezvous);
    }
  } catch (const shm::Unavailable& error) {
    if (options.backend == "shm") throw InputError(std::string("cannot use shared memory: ") + error.what());
    options.notice(std::string("falling back from shared memory to Gloo, which is slower: ") + error.what());
    options.backend = "gloo";
  }
  return with_roll_call(connect_gloo(rendezvous.within("gloo")), rendezvous);
}

}  // namespace muster::collectives
