#include "collectives/gloo/gloo_backend.h"

#include <cstdlib>
#include <sstream>
#include <string>

#define USE_C10D_GLOO
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "collectives/process_group.h"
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

template <typename Action>
auto blaming_peers(const char* operation, const Action& action) {
  try {
    return action();
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    throw PeerError(std::string(operation) +
                    " over Gloo lost a rank or timed out: " + std::string(cause.substr(0, cause.find('\n'))));
  }
}

class GlooBackend final : public Backend {
 public:
  explicit GlooBackend(const Rendezvous& rendezvous) : group_(make_gloo_group(rendezvous)) {}

  std::string_view name() const override { return "gloo"; }

  void run(const Call& call, const at::Tensor& input, const at::Tensor& output) override {
    if (call.elements == 0 && call.kind != Call::Kind::Barrier) return;
    try {
      blaming_peers(call.name(), [&] { issue(*group_, call, input, output)->wait(); });
    } catch (const PeerError&) {
      group_.reset();  // the ranks that wait for this one learn of the failure when its connections end
      throw;
    }
  }

 private:
  c10::intrusive_ptr<c10d::Backend> group_;
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> make_gloo_group(const Rendezvous& rendezvous) {
  return without_sigpipe([&] {
    const auto options = options_for(rendezvous);
    return blaming_peers("connecting", [&] {
      return c10::make_intrusive<ProcessGroupGloo>(rendezvous.store(), rendezvous.rank(), rendezvous.size(),
                                                   options);
    });
  });
}

std::unique_ptr<Backend> connect_gloo(const Rendezvous& rendezvous) {
  return std::make_unique<GlooBackend>(rendezvous);
}

}  // namespace muster::collectives
