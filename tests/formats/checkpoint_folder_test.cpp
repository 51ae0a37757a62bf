#include "formats/checkpoint_folder.h"

#include <sys/resource.h>

#include <csignal>

#include <gmock/gmock.h>
#include <muster/error.h>

#include "formats/files.h"
#include "tests/scratch_folder.h"
#include "tests/throws.h"

namespace muster::formats {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

Snapshot snapshot_of(std::int64_t step, std::size_t bytes = 100) {
  Snapshot snapshot{.manifest = {.step = step, .world_size = 3, .conditions = {{"backend", "shm"}}},
                    .files = {}};
  snapshot.add("model.safetensors", std::string(bytes, static_cast<char>('a' + step % 26)));
  return snapshot;
}

struct Checkpoints : testing::Test {
  std::optional<Snapshot> newest() {
    return folder->read_newest([&](const std::string& warning) { warnings.push_back(warning); });
  }

  std::vector<std::string> entries() const {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(scratch.path())) names.push_back(entry.path().filename());
    return names;
  }

  ScratchFolder scratch;
  std::optional<CheckpointFolder> folder{scratch.path()};
  std::vector<std::string> warnings;
};

TEST_F(Checkpoints, ReadsBackTheNewestByNumber) {
  EXPECT_FALSE(newest());
  for (const int step : {9, 10}) folder->commit(snapshot_of(step));
  EXPECT_EQ(newest()->manifest, snapshot_of(10).manifest);
  EXPECT_EQ(newest()->files, snapshot_of(10).files);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Checkpoints, PrunesTheOldestAndNothingOfTheUsers) {
  for (const int step : {1, 2, 3}) folder->commit(snapshot_of(step));
  for (const char* name : {"step-1.bak", "step-01", "step-best"}) fs::create_directory(scratch / name);
  folder->prune(2);
  EXPECT_THAT(entries(), UnorderedElementsAre("step-2", "step-3", "step-1.bak", "step-01", "step-best"));
}

TEST_F(Checkpoints, SetsADamagedOneAsideAndUsesTheOneBefore) {
  const std::string model = "step-2/model.safetensors";
  const std::string manifest = "step-2/manifest.json";
  const std::pair<std::function<void()>, std::string> damages[] = {
      {[&] { scratch.write(model, std::string(100, '?')); }, "does not match its checksum"},
      {[&] { fs::resize_file(scratch / model, 50); }, "has 50 bytes, not 100"},
      {[&] { fs::remove(scratch / model); }, "model.safetensors is missing"},
      {[&] { fs::remove(scratch / manifest); }, "manifest.json is missing"},
      {[&] { fs::resize_file(scratch / manifest, 40); }, "not a JSON object"},
      {[&] { scratch.write(manifest, encode_manifest({.step = 5})); }, "that of step 5"},
      {[&] { scratch.write(manifest, encode_manifest({.step = 2, .files = {{"../x", {}}}})); }, "outside"}};
  folder->commit(snapshot_of(1));
  for (const auto& [damage, cause] : damages) {
    warnings.clear();
    folder->commit(snapshot_of(2));
    damage();
    EXPECT_EQ(newest()->manifest.step, 1);
    EXPECT_THAT(warnings, ElementsAre(HasSubstr(cause)));
  }
  EXPECT_EQ(entries().size(), 1 + std::size(damages));
}

TEST_F(Checkpoints, StopsEveryTimeIfAllAreDamaged) {
  folder->commit(snapshot_of(1));
  fs::resize_file(scratch / "step-1/model.safetensors", 0);
  for (int run = 0; run < 2; ++run) EXPECT_THAT([&] { newest(); }, throws<InputError>("no older checkpoint"));
  EXPECT_THAT(entries(), ElementsAre("step-1"));
}

TEST_F(Checkpoints, RefusesANewerFormatAndLeavesItAlone) {
  for (const int step : {1, 2}) folder->commit(snapshot_of(step));
  scratch.write("step-2/manifest.json", R"({"format_version": 2})");
  EXPECT_THAT([&] { newest(); }, throws<InputError>("format version 2"));
  EXPECT_THAT(folder->steps(), ElementsAre(1, 2));
}

TEST_F(Checkpoints, ReadsAManifestThatAWindowsEditorSaved) {
  folder->commit(snapshot_of(1));
  std::string text = "\xEF\xBB\xBF";
  for (const char c : read_file(scratch / "step-1/manifest.json"))
    text += c == '\n' ? "\r\n" : std::string(1, c);
  scratch.write("step-1/manifest.json", text);
  EXPECT_EQ(newest()->manifest, snapshot_of(1).manifest);
}

TEST_F(Checkpoints, NeverOverwrites) {
  folder->commit(snapshot_of(5));
  for (const int step : {4, 5}) {
    EXPECT_THAT([&] { folder->commit(snapshot_of(step)); }, throws<InputError>("step-5 exists"));
  }
}

TEST_F(Checkpoints, AFailedWriteLeavesOnlyTheOldOne) {
  folder->commit(snapshot_of(1));
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small{.rlim_cur = 1 << 20, .rlim_max = usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &small), 0);
  EXPECT_THAT([&] { folder->commit(snapshot_of(2, 2 << 20)); },
              throws<Error>("model.safetensors: File too large"));
  ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &usual), 0);
  EXPECT_THAT(entries(), ElementsAre("step-1"));
  EXPECT_EQ(newest()->files, snapshot_of(1).files);
}

TEST_F(Checkpoints, ClearsWhatACrashLeft) {
  folder.reset();
  fs::create_directory(scratch / ".partial-step-7");
  scratch.write(".partial-step-7/model.safetensors", "half");
  folder.emplace(scratch.path());
  EXPECT_THAT(entries(), IsEmpty());
}

TEST_F(Checkpoints, BelongToOneJobAtATime) {
  EXPECT_THAT([&] { CheckpointFolder second(scratch.path()); }, throws<InputError>("another job"));
}

}  // namespace
}  // namespace muster::formats
