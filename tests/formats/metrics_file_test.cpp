#include "formats/metrics_file.h"

#include <cmath>

#include <gtest/gtest.h>

#include "formats/files.h"
#include "tests/scratch_folder.h"

namespace muster::formats {
namespace {

TEST(MetricsFile, WritesStrictJsonWhateverTheNamesAndValues) {
  const ScratchFolder scratch;
  MetricsFile(scratch / "new/m", 0).append(1, 2, {{"a\"\n", 0.5}, {"loss", NAN}});
  EXPECT_EQ(read_file(scratch / "new/m"), R"({"step":1,"epoch":2,"a\"\n":0.5,"loss":null})"
                                          "\n");
}

TEST(MetricsFile, GoesOnAfterTheResumedStepWhereverACrashCutIt) {
  const ScratchFolder scratch;
  const auto write_steps = [&](int after, int last) {
    MetricsFile file(scratch / "m", after);
    for (int step = after + 1; step <= last; ++step) file.append(step, 1, {{"loss", step}});
    return read_file(scratch / "m");
  };
  const std::size_t saved = write_steps(0, 2).size();
  const std::string whole = write_steps(0, 4);
  for (std::size_t size = saved - 1; size <= whole.size(); ++size) {
    scratch.write("m", whole.substr(0, size));
    EXPECT_EQ(write_steps(2, 4), whole) << size;
  }
}

TEST(MetricsFile, HasOneLineAStepEvenAcrossRuns) {
  const ScratchFolder scratch;
  MetricsFile(scratch / "m", 0).append(1, 1, {{"a", 1}});
  for (int run = 0; run < 2; ++run) MetricsFile(scratch / "m", 1).append(1, 1, {{"b", 2}});
  EXPECT_EQ(read_file(scratch / "m"), "{\"step\":1,\"epoch\":1,\"a\":1.0,\"b\":2.0}\n");
}

TEST(MetricsFile, IsOutOfReachOfAnEarlierAttemptThatWakesUp) {
  const ScratchFolder scratch;
  MetricsFile frozen(scratch / "m", 0);
  for (const int step : {1, 2}) frozen.append(step, 1, {{"a", 1}});
  MetricsFile next(scratch / "m", 1);
  for (const int step : {2, 3}) next.append(step, 1, {{"b", 2}});
  const std::string expected = read_file(scratch / "m");
  for (const int step : {2, 3}) frozen.append(step, 1, {{"c", 3}});
  EXPECT_EQ(read_file(scratch / "m"), expected);
}

TEST(MetricsFile, StaysBehindASymbolicLink) {
  const ScratchFolder scratch;
  scratch.write("elsewhere", "{\"step\":1}\n{\"step\":2}\n");
  std::filesystem::create_symlink("elsewhere", scratch / "m");
  const MetricsFile file(scratch / "m", 1);
  EXPECT_EQ(read_file(scratch / "elsewhere"), "{\"step\":1}\n");
}

TEST(ReplaceFile, SharesNoDraftWithAWriterThatWasFrozenAndClearsIt) {
  const ScratchFolder scratch;
  std::ofstream frozen(scratch / ".w.partial-0123456789abcdef");
  replace_file(scratch / "w", "new");
  frozen << "old" << std::flush;
  EXPECT_EQ(read_file(scratch / "w"), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 1);
}

TEST(MetricsFile, KeepsLinesThatAWindowsEditorSaved) {
  const ScratchFolder scratch;
  scratch.write("m", "\xEF\xBB\xBF{\"step\": 1}\r\n\r\n{\"step\": 2}\r\n");
  const MetricsFile file(scratch / "m", 1);
  EXPECT_EQ(read_file(scratch / "m"), "\xEF\xBB\xBF{\"step\": 1}\r\n");
}

}  // namespace
}  // namespace muster::formats
