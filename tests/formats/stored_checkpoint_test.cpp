#include <sys/resource.h>
#include <sys/stat.h>

#include <fstream>
#include <random>

#include <gmock/gmock.h>

#include "formats/files.h"
#include "formats/malformed.h"
#include "formats/safetensors.h"
#include "tests/formats/fuzz_readers.h"
#include "tests/formats/sample_runs.h"
#include "tests/scratch_folder.h"
#include "tests/throws.h"

namespace muster::formats {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::int64_t kTerabyte = 1LL << 40;

struct Reading : testing::Test {
  Reading() {
    for (const int step : {1, 2}) save_sample(folder, step);
  }

  StoredCheckpoint find(const fs::path& place) {
    return find_checkpoint(place, [&](const std::string& warning) { warnings.push_back(warning); });
  }

  ScratchFolder scratch;
  CheckpointFolder folder{scratch.path()};
  fs::path model = folder.path_of(2) / kModelFile;
  fs::path manifest = folder.path_of(2) / kManifestName;
  std::vector<std::string> warnings;
};

TEST_F(Reading, TakesACheckpointOrTheFoldersAboveItWhileAJobHoldsThem) {
  EXPECT_EQ(find(scratch.path()).manifest().step, 2);
  EXPECT_EQ(find(scratch / "checkpoints").manifest().step, 2);
  EXPECT_EQ(find(scratch / "checkpoints/step-1/").manifest().step, 1);
  fs::create_directory(scratch / "empty");
  EXPECT_THAT([&] { find(scratch / "empty"); }, throws<InputError>("no manifest.json and no step-N"));
  EXPECT_THAT([&] { find(scratch / "typo"); }, throws<InputError>("typo: it does not exist"));
  EXPECT_THAT([&] { find(model); }, throws<InputError>("it is not a folder"));
  EXPECT_THAT([&] { find(scratch.path()).read("x"); }, throws<InputError>("step-2 has no x"));
}

TEST_F(Reading, NamesTheDamageAndChangesNothing) {
  const auto replace = [](const fs::path& file, const std::function<void(const char*)>& create) {
    fs::remove_all(file);
    create(file.c_str());
  };
  std::string crowded = R"({"a":[)";
  while (crowded.size() < 1'000'000) crowded += "{},";
  const std::pair<std::function<void()>, std::string> damages[] = {
      {[&] { write_file(model, sample_model(7)); }, "model.safetensors does not match its checksum"},
      {[&] { fs::resize_file(model, 5); }, "has 5 bytes, not 26"},
      {[&] { fs::resize_file(model, kTerabyte); }, "has 1099511627776 bytes, not 26"},
      {[&] { fs::remove(model); }, "model.safetensors is missing"},
      {[&] { replace(model, [](auto path) { ::mkfifo(path, 0600); }); }, "is not a regular file"},
      {[&] { replace(model, [](auto path) { fs::create_directory(path); }); }, "is not a regular file"},
      {[&] { replace(model, [](auto path) { fs::create_symlink("/dev/zero", path); }); },
       "not a regular file"},
      {[&] { replace(model, [](auto path) { fs::create_symlink(path, path); }); }, "is missing"},
      {[&] { replace(manifest, [](auto path) { ::mkfifo(path, 0600); }); }, "is not a regular file"},
      {[&] { replace(folder.path_of(2), [](auto path) { write_file(path, ""); }); },
       "manifest.json is missing"},
      {[&] { fs::resize_file(manifest, 40); }, "not a JSON object"},
      {[&] { fs::resize_file(manifest, kTerabyte); }, "larger than 16 MiB"},
      {[&] { write_file(manifest, R"({"a":)" + std::string(1'000'000, '[')); }, "nested too deeply"},
      {[&] { write_file(manifest, crowded); }, "over 200000 values"},
      {[&] { write_file(manifest, encode_manifest({.step = 5})); }, "that of step 5"}};
  for (const auto& [damage, cause] : damages) {
    damage();
    warnings.clear();
    EXPECT_EQ(find(scratch.path()).manifest().step, 1) << cause;
    EXPECT_THAT(warnings, ElementsAre(HasSubstr(cause)));
    EXPECT_THAT(folder.steps(), ElementsAre(1, 2));
    fs::remove_all(folder.path_of(2));
    save_sample(folder, 2);
  }
}

TEST_F(Reading, NoticesDamageThatComesAfterTheCheck) {
  const StoredCheckpoint checkpoint = find(folder.path_of(2));
  write_file(model, sample_model(7));
  EXPECT_THAT([&] { checkpoint.read(kModelFile); }, throws<Malformed>("does not match its checksum"));
  EXPECT_THAT([&] { find(folder.path_of(2)); }, throws<Malformed>("step-2 is damaged"));
}

TEST_F(Reading, AGiantFileTakesNoMemory) {
  const auto claim_size = [&](std::int64_t bytes) {
    fs::resize_file(model, bytes);
    write_file(manifest, encode_manifest({.step = 2, .files = {{kModelFile, {bytes, "0"}}}}));
  };
  const auto peak_kilobytes = [] {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  write_file(model, encode_safetensors({}));
  claim_size(8 * kTerabyte);
  EXPECT_THAT([&] { find(scratch.path()); }, throws<InputError>("more than this machine's memory"));
  claim_size(256 << 20);
  const long before = peak_kilobytes();
  EXPECT_THAT([&] { find(folder.path_of(2)); }, throws<Malformed>("does not match its checksum"));
  EXPECT_THAT([&] { read_safetensors_file(model); }, throws<Malformed>("bytes after the last tensor"));
  EXPECT_LT(peak_kilobytes() - before, 32 << 10);
}

Manifest sample_manifest() {
  return {.step = 120,
          .world_size = 3,
          .conditions = {{"backend", "shm"}},
          .settings = {{"lr", "0.1"}, {"data", "/not/\xFF/utf-8"}, {"note", "\"é\"\\ [{\n"}},
          .job = {.launch = "muster:a", .attempt = 1, .slurm_job = "alps:7", .requeues = 2},
          .files = {{"a", FileDigest::of("abc")}}};
}

TEST(ManifestText, NoFlippedBitChangesItsMeaningUnnoticed) {
  const std::string text = encode_manifest(sample_manifest());
  ASSERT_EQ(decode_manifest(text), sample_manifest());
  for (std::size_t bit = 0; bit < 8 * text.size(); ++bit) {
    std::string damaged = text;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
    try {
      EXPECT_EQ(decode_manifest(damaged), sample_manifest()) << damaged;
    } catch (const InputError&) {
      continue;
    }
  }
}

TEST(ManifestText, SurvivesAWindowsEditor) {
  std::string text = "\xEF\xBB\xBF";
  for (const char c : encode_manifest(sample_manifest())) text += c == '\n' ? " \r\n" : std::string(1, c);
  EXPECT_EQ(decode_manifest(text), sample_manifest());
}

TEST(ManifestText, MayHaveUnknownFieldsButNoFileOutside) {
  // Written as the documentation says: without blanks, keys sorted, and the checksum of that added.
  const auto with_file = [](const std::string& name) {
    const std::string text =
        R"({"conditions":{},"files":{")" + name + R"(":{"bytes":1,"new":1,"xxh3_64":""}},)" +
        R"("format_version":1,"job":{"attempt":0,"launch":"","requeues":0,"slurm_job":""},)"
        R"("new":[{}],"settings":{},"step":4,"world_size":1})";
    return R"({"checksum":")" + FileDigest::of(text).xxh3_64 + "\"," + text.substr(1);
  };
  EXPECT_EQ(decode_manifest(with_file("a")).step, 4);
  for (const char* name : {"../a", "/a", "", ".."}) {
    EXPECT_THAT([&] { decode_manifest(with_file(name)); }, throws<Malformed>("outside"));
  }
}

TEST(Fixtures, EveryFormatVersionHasOneThatReads) {
  for (std::int64_t version = 1; version <= kCheckpointFormat; ++version) {
    const std::string number = std::to_string(version);
    const StoredCheckpoint checkpoint = find_checkpoint(MUSTER_FIXTURES "/checkpoints/v" + number,
                                                        [](const std::string& damage) { FAIL() << damage; });
    EXPECT_THAT(read_file(checkpoint.path() / kManifestName),
                HasSubstr("\"format_version\": " + number + ","));
    EXPECT_TRUE(checkpoint.manifest().files.contains(kModelFile));
    for (const auto& [name, digest] : checkpoint.manifest().files) {
      const std::string bytes = checkpoint.read(name);
      EXPECT_THAT(decode_safetensors(bytes), testing::Not(testing::IsEmpty())) << name;
    }
  }
}

TEST(Readers, RefuseOrReadAnyMutation) {
  const std::vector<std::string> pieces = {
      "",     "0",  "-1", "1e9",  "9223372036854775807",  "[",  "{}",
      "null", "\"", ",",  "\xFF", "18446744073709551616", "..", "\\u0000"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure can be replayed
  for (const std::string& seed : fuzzing_seeds()) {
    ASSERT_EQ(feed_readers(seed), 1);
    int accepted = 0;
    for (int round = 0; round < 500; ++round) {
      std::string input = seed;
      for (auto edits = 1 + random() % 3; edits > 0; --edits) {
        const std::string& piece = pieces[random() % pieces.size()];
        const std::size_t at = random() % input.size();
        input.replace(at, random() % 2 == 0 ? piece.size() : random() % 4, piece);
      }
      ASSERT_NO_THROW(accepted += feed_readers(input)) << testing::PrintToString(input);
    }
    EXPECT_THAT(accepted, testing::AllOf(testing::Gt(0), testing::Lt(500)));
  }
}

}  // namespace
}  // namespace muster::formats
