#include "collectives/gloo/gloo_backend.h"

#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

#define USE_C10D_GLOO
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "collectives/without_sigpipe.h"

namespace muster::collectives {
namespace {

using c10d::ProcessGroupGloo;

c10::intrusive_ptr<ProcessGroupGloo::Options> options_for(const Rendezvous& rendezvous) {
  auto options = ProcessGroupGloo::Options::create(rendezvous.timeout());
  options->threads = 1;  // a channel runs one operation at a time
  const char* chosen = std::getenv("GLOO_SOCKET_IFNAME");
  std::istringstream interfaces(chosen ? chosen : "");
  for (std::string name; std::getline(interfaces, name, ',');) {
    try {
      options->devices.push_back(ProcessGroupGloo::createDeviceForInterface(name));
    } catch (const std::exception&) {
      throw InputError("GLOO_SOCKET_IFNAME names '" + name + "', which is not an interface with an address");
    }
  }
  if (options->devices.empty()) {
    options->devices.push_back(ProcessGroupGloo::createDeviceForHostname(rendezvous.local_address()));
  }
  return options;
}

c10d::ReduceOp::RedOpType to_c10d(ReduceOp op) {
  if (op == ReduceOp::Min) return c10d::ReduceOp::MIN;
  return op == ReduceOp::Max ? c10d::ReduceOp::MAX : c10d::ReduceOp::SUM;
}

// Gloo copies only some element types, and no tensor without dimensions.
at::Tensor as_bytes(const at::Tensor& tensor) {
  return at::from_blob(tensor.data_ptr(), {static_cast<std::int64_t>(tensor.nbytes())}, at::kByte);
}

template <typename Action>
auto blaming_peers(const char* operation, const Action& action) {
  try {
    return action();
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    throw PeerError(std::string(operation) + " over Gloo failed because another rank has died or is stuck: " +
                    std::string(cause.substr(0, cause.find('\n'))));
  }
}

class GlooBackend final : public Backend {
 public:
  explicit GlooBackend(const Rendezvous& rendezvous) {
    const auto options = options_for(rendezvous);
    group_ = blaming_peers("connecting", [&] {
      return c10::make_intrusive<ProcessGroupGloo>(rendezvous.store(), rendezvous.rank(), rendezvous.size(),
                                                   options);
    });
  }

  std::string_view name() const override { return "gloo"; }

  void all_reduce(const at::Tensor& tensor, ReduceOp op) override {
    std::vector<at::Tensor> tensors = {tensor};
    c10d::AllreduceOptions options;
    options.reduceOp = to_c10d(op);
    blaming_peers("all_reduce", [&] { group_->allreduce(tensors, options)->wait(); });
  }

  void broadcast(const at::Tensor& tensor, int root) override {
    if (tensor.numel() == 0) return;
    std::vector<at::Tensor> tensors = {as_bytes(tensor)};
    c10d::BroadcastOptions options;
    options.rootRank = root;
    blaming_peers("broadcast", [&] { group_->broadcast(tensors, options)->wait(); });
  }

  void all_gather(const at::Tensor& input, const at::Tensor& output) override {
    if (input.numel() == 0) return;
    at::Tensor from = as_bytes(input);
    at::Tensor to = as_bytes(output);
    blaming_peers("all_gather", [&] { group_->_allgather_base(to, from)->wait(); });
  }

  void barrier() override {
    blaming_peers("barrier", [&] { group_->barrier()->wait(); });
  }

 private:
  c10::intrusive_ptr<ProcessGroupGloo> group_;
};

}  // namespace

std::unique_ptr<Backend> connect_gloo(const Rendezvous& rendezvous) {
  return without_sigpipe([&] { return std::make_unique<GlooBackend>(rendezvous); });
}

}  // namespace muster::collectives
