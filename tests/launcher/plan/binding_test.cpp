#include "tests/launcher/plan/site.h"

namespace muster::launcher {
namespace {

/// Each rank's `CPUs/threads`, from the text of --report-bindings and for the first host.
std::string bindings(const Site& site, const std::string& flags) {
  const Plan job = site.plan(flags + " x");
  const Placement placement = site.placement_of(job);
  const std::string report = describe_bindings(job, placement);
  std::string text;
  for (const Placement::Rank& rank : placement.by_host[0]) {
    const std::string_view last_word = split(split(report, "\n")[rank.number]).back();
    text += std::string(text.empty() ? "" : " ") + std::string(last_word == "bound" ? "none" : last_word) +
            "/" + std::to_string(rank.threads);
  }
  return text;
}

TEST(Binding, RanksWithoutGpusAreUnboundAndShareOutTheCores) {
  EXPECT_EQ(bindings(Site(), "-np 3"), "none/2 none/2 none/2");
  EXPECT_EQ(bindings(Site{.hardware = machine(1, 1)}, "-np 2"), "none/1 none/1");
}

TEST(Binding, ARankGetsItsShareOfTheCoresNearItsGpu) {
  const Site site{.hardware = machine(2, 4, 4, /*two_threads=*/true)};
  EXPECT_EQ(bindings(site, ""), "0-1,100-101/2 2-3,102-103/2 4-5,104-105/2 6-7,106-107/2");
  EXPECT_EQ(bindings(site, "-np 3"), "0-1,100-101/2 2-3,102-103/2 4-7,104-107/4");
  EXPECT_EQ(bindings(site, "-np 2 --bind-to none"), "none/4 none/4");
  EXPECT_EQ(bindings(site, "-np 5"), "none/1 none/1 none/1 none/1 none/1");
}

TEST(Binding, GpusWithNoUsableCoreNearThemShareAllCores) {
  Site site{.hardware = machine(2, 4, 2)};
  site.hardware.cores.resize(4);
  EXPECT_EQ(bindings(site, ""), "0-1/2 2-3/2");
  EXPECT_EQ(bindings(Site{.hardware = machine(1, 2, 4)}, ""), "0/1 0/1 1/1 1/1");
}

TEST(Binding, ToCores) {
  const Site site;
  EXPECT_EQ(bindings(site, "-np 3 --bind-to core"), "0/1 1/1 2/1");
  EXPECT_EQ(bindings(site, "-np 3 --map-by socket --bind-to core"), "0/1 4/1 1/1");
  EXPECT_EQ(bindings(site, "-np 3 --map-by slot:PE=2"), "0-1/2 2-3/2 4-5/2");
  EXPECT_EQ(bindings(site, "--map-by ppr:1:socket:pe=3"), "0-2/3 4-6/3");
  EXPECT_EQ(bindings(site, "-np 3 --map-by slot:PE=4 --bind-to core:overload-allowed"), "0-3/4 4-7/4 0-3/4");
  site.expect_refused("-np 9 --bind-to core x", "cannot bind 9 ranks to 1 core each");
  site.expect_refused("-np 1 --map-by socket:PE=5 --oversubscribe x", "has 4 usable cores");
}

TEST(Binding, ToHardwareThreads) {
  const Site site{.hardware = machine(1, 2, 0, /*two_threads=*/true)};
  EXPECT_EQ(bindings(site, "--bind-to core"), "0,100/1 1,101/1");
  EXPECT_EQ(bindings(site, "--use-hwthread-cpus --bind-to hwthread"), "0/1 100/1 1/1 101/1");
}

TEST(Binding, ToSocketsAndNumaNodes) {
  const Site site;
  EXPECT_EQ(bindings(site, "-np 3 --bind-to socket"), "0-3/2 4-7/4 0-3/2");
  EXPECT_EQ(bindings(site, "-np 3 --map-by socket --rank-by core --bind-to socket"), "0-3/2 0-3/2 4-7/4");
  EXPECT_EQ(bindings(site, "-np 2 --map-by core --bind-to socket"), "0-3/2 0-3/2");
  EXPECT_EQ(bindings(site, "--npersocket 2"), "0-3/2 0-3/2 4-7/2 4-7/2");
  EXPECT_EQ(bindings(site, "--npersocket 2 --rank-by socket"), "0-3/2 4-7/2 0-3/2 4-7/2");
  EXPECT_EQ(bindings(site, "-np 2 --bind-to numa"), "0-1/2 2-3/2");
  EXPECT_EQ(bindings(site, "-np 3 --map-by socket --bind-to numa"), "0-1/2 4-5/2 2-3/2");
}

TEST(Binding, AsARankfileSays) {
  Site site{.files = {{"r", "rank 0=+n0 slot=1:0-2\nrank 1=a slot=0:*\nrank 2=a slot=1,7\nrank 3=a\n"}}};
  EXPECT_EQ(bindings(site, "-H a -rf r"), "4-6/3 0-3/4 1,7/2 none/2");
  site.files["r"] = "rank 0=a slot=1:4\n";
  site.expect_refused("-rf r x", "core 4 of socket 1 of a, which has 4 usable cores");
}

}  // namespace
}  // namespace muster::launcher
