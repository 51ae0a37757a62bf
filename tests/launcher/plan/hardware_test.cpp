#include <dlfcn.h>
#include <sched.h>
#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>

#include <gmock/gmock.h>
#include <muster/error.h>

#include "launcher/hardware/discover.h"
#include "launcher/hardware/nvml.h"
#include "tests/throws.h"

namespace muster::launcher {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

class Discovery : public testing::Test {
 protected:
  // Once it is loaded, the stand-in answers to NVML's name.
  void SetUp() override { ASSERT_TRUE(::dlopen(FAKE_NVML, RTLD_NOW)) << ::dlerror(); }
  void TearDown() override {
    for (const char* name : names_) ::unsetenv(name);
  }
  void set(const char* name, const char* value) { ::setenv(names_.emplace_back(name), value, 1); }

  /// The stand-in's index of each visible GPU.
  std::vector<int> visible(const std::string& list) {
    set("FAKE_NVML_GPUS", "4");
    set("FAKE_NVML_NEAR", "1");
    std::vector<int> indices;
    for (const cluster::Gpu& gpu : discover_hardware({{"CUDA_VISIBLE_DEVICES", list}}).gpus) {
      indices.push_back(gpu.near_cpus.at(0));
    }
    return indices;
  }

 private:
  std::vector<const char*> names_;
};

std::ptrdiff_t entries_of(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

TEST_F(Discovery, FindsSocketsNumaNodesAndThreads) {
  set("HWLOC_SYNTHETIC", "package:2 numa:2 l3:1 core:3 pu:2");
  const std::vector<cluster::Core> cores = discover_hardware({}).cores;
  ASSERT_EQ(cores.size(), 12U);
  for (int core = 0; core < 12; ++core) {
    EXPECT_THAT(cores[core].cpus, ElementsAre(2 * core, 2 * core + 1));
    EXPECT_EQ(cores[core].socket, core / 6);
    EXPECT_EQ(cores[core].numa, core / 3);
  }
}

TEST_F(Discovery, StaysWithinTheAffinity) {
  cpu_set_t before;
  ASSERT_EQ(::sched_getaffinity(0, sizeof before, &before), 0);
  const int cpu = discover_hardware({}).cores.back().cpus.back();
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(cpu, &one);
  ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
  const std::vector<cluster::Core> cores = discover_hardware({}).cores;
  ASSERT_EQ(::sched_setaffinity(0, sizeof before, &before), 0);
  ASSERT_EQ(cores.size(), 1U);
  EXPECT_THAT(cores[0].cpus, ElementsAre(cpu));
  EXPECT_EQ(cores[0].socket, 0);
}

TEST_F(Discovery, LeavesNothingBehind) {
  set("FAKE_NVML_GPUS", "2");
  set("HWLOC_PLUGINS_PATH", "/plugins");
  const cluster::Variables environment = cluster::process_variables();
  const auto descriptors = entries_of("/proc/self/fd");
  EXPECT_EQ(discover_hardware({}).gpus.size(), 2U);
  EXPECT_EQ(cluster::process_variables(), environment);
  EXPECT_EQ(entries_of("/proc/self/fd"), descriptors);
  EXPECT_EQ(entries_of("/proc/self/task"), 1);
  EXPECT_EQ(::waitpid(-1, nullptr, WNOHANG), -1);
}

TEST_F(Discovery, FindsTheCpusNearEachGpu) {
  set("FAKE_NVML_GPUS", "40");
  set("FAKE_NVML_NEAR", "3");
  EXPECT_THAT(discover_hardware({}).gpus.at(21).near_cpus, ElementsAre(63, 64, 65));
}

TEST_F(Discovery, FollowsCudaVisibleDevices) {
  EXPECT_THAT(visible("3, 1"), ElementsAre(3, 1));
  EXPECT_THAT(visible("0,2,-1,1"), ElementsAre(0, 2));
  EXPECT_THAT(visible("1,4,2"), ElementsAre(1));
  EXPECT_THAT(visible("GPU-abcd0002-fake,GPU-abcd0000"), ElementsAre(2, 0));
  for (const char* none : {"", "-1", "NoDevFiles", "1,1", "GPU-abcd", "GPU-ffff,GPU-abcd0001"}) {
    EXPECT_THAT(visible(none), IsEmpty()) << none;
  }
}

TEST_F(Discovery, CountsMigInstancesThatAreNamed) {
  set("FAKE_NVML_MIG", "1");
  EXPECT_THAT(visible("MIG-abcd0001-0000,MIG-abcd0001-0002"), ElementsAre(1, 1));
  EXPECT_THAT(visible("MIG-GPU-abcd0001-fake/1/0"), ElementsAre(1));
  EXPECT_THAT(visible("MIG-abcd0001-0001"), IsEmpty());
  EXPECT_THAT(visible("MIG-GPU-abcd0002-fake/1/0"), IsEmpty());
}

TEST_F(Discovery, DoesNotNumberAGpuThatACgroupHides) {
  set("FAKE_NVML_HIDDEN", "0");
  EXPECT_THAT(visible("0,1"), ElementsAre(1, 2));
}

TEST_F(Discovery, AsksSlurmOnlyWithoutADriver) {
  EXPECT_THAT(discover_hardware({}).gpus, IsEmpty());
  EXPECT_EQ(discover_hardware({{"SLURM_GPUS_ON_NODE", "3"}}).gpus.size(), 3U);
  set("FAKE_NVML_GPUS", "1");
  EXPECT_EQ(discover_hardware({{"SLURM_GPUS_ON_NODE", "3"}}).gpus.size(), 1U);
}

TEST_F(Discovery, ReportsADriverThatCrashesOrHangs) {
  set("FAKE_NVML_FAULT", "crash");
  EXPECT_THAT([] { query_nvml(); }, throws<Error>("NVML crashed"));
  set("FAKE_NVML_FAULT", "hang");
  EXPECT_THAT([] { query_nvml(50ms); }, throws<Error>("NVML does not answer"));
  EXPECT_EQ(::waitpid(-1, nullptr, WNOHANG), -1);
}

}  // namespace
}  // namespace muster::launcher
