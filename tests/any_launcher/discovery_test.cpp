#include <set>

#include <gmock/gmock.h>
#include <muster/error.h>
#include <rapidcheck/gtest.h>

#include "collectives/discovery/beacon.h"
#include "collectives/discovery/search.h"
#include "os/tcp.h"

namespace muster::collectives::discovery {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Three ports that only a Beacon of this test can take.
class Discovery : public testing::Test {
 protected:
  Discovery() {
    for (os::FileDescriptor& socket : reserved_) {
      socket = os::bind_tcp(os::kLoopback, 0);
      ports.push_back(os::port_of(socket.get()));
    }
  }

  Whereabouts of(const std::string& job) const { return {{os::kLoopback}, ports, job}; }

  std::vector<std::uint16_t> ports;

 private:
  os::FileDescriptor reserved_[3];
};

TEST_F(Discovery, JobsWithTheSamePortsEachFindTheirOwnStore) {
  const Beacon first(os::kLoopback, ports, "slurm.7.1", 1111);
  const Beacon second(os::kLoopback, ports, "slurm.7.10", 65535);
  EXPECT_EQ(second.port(), ports[1]);
  EXPECT_EQ(search(of("slurm.7.1"), 0s).port, 1111);
  EXPECT_EQ(search(of("slurm.7.10"), 0s).port, 65535);
  EXPECT_THAT([&] { search(of("slurm.7"), 0s); },
              ThrowsMessage<PeerError>(HasSubstr("rank 0 did not arrive")));
}

TEST_F(Discovery, ABeaconIsFoundAfterTheJobThatDisplacedItHasGone) {
  std::optional<Beacon> first(std::in_place, os::kLoopback, ports, "a", 1);
  const Beacon second(os::kLoopback, ports, "b", 2);
  first.reset();
  EXPECT_EQ(search(of("b"), 0s).port, 2);
}

RC_GTEST_PROP(BeaconPorts, AreUnprivilegedAndDifferFromStepToStep, (unsigned job, unsigned short step)) {
  const auto name = [&](int number) { return "slurm." + std::to_string(job) + "." + std::to_string(number); };
  const std::vector<std::uint16_t> ports = Beacon::ports_of(name(step));
  RC_ASSERT(ports != Beacon::ports_of(name(step + 1)));
  RC_ASSERT(std::set(ports.begin(), ports.end()).size() > 4U);
  for (const std::uint16_t port : ports) RC_ASSERT(port >= 20000 && port < 29000);
}

}  // namespace
}  // namespace muster::collectives::discovery
