// On the real file system.

#include <sched.h>
#include <sys/mount.h>

#include <cstdlib>
#include <random>

#include <gmock/gmock.h>

#include "formats/files.h"
#include "tests/formats/sample_runs.h"
#include "tests/scratch_folder.h"
#include "tests/throws.h"

namespace muster::formats {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

struct Checkpoints : testing::Test {
  Checkpoints() { reopen(attempt_of("a")); }

  void reopen(const JobIdentity& job) {
    folder.emplace(run,
                   CheckpointFolderOptions{.warn = [this](const auto& text) { warnings.push_back(text); },
                                           .claim = {.job = job}});
  }

  void save(std::initializer_list<int> steps) {
    for (const int step : steps) save_sample(*folder, step);
  }

  std::vector<std::string> entries(const fs::path& within) const { return Storage().list(run / within); }

  /// Runs `body` in a process for which run/checkpoints is a file system of one megabyte.
  void on_small_disk(const std::function<void()>& body) {
    constexpr int kNoPrivilege = 77;
    folder.reset();
    std::fflush(stdout);  // or the child would print it again
    const int status = Forked([&] {
                         if (::unshare(CLONE_NEWNS) != 0) return kNoPrivilege;
                         if (::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
                             ::mount("tmpfs", (run / "checkpoints").c_str(), "tmpfs", 0, "size=1m") != 0) {
                           return kNoPrivilege;
                         }
                         reopen(attempt_of("a"));
                         body();
                         std::fflush(stdout);
                         return HasFailure() ? 1 : 0;
                       }).wait();
    const char* ci = std::getenv("CI");
    if (status == kNoPrivilege && (!ci || std::string_view(ci) != "true")) GTEST_SKIP() << "cannot mount";
    EXPECT_EQ(status, 0);
  }

  ScratchFolder scratch;
  fs::path run = scratch / "run";
  std::vector<std::string> warnings;
  std::optional<CheckpointFolder> folder;
};

TEST_F(Checkpoints, ReadsBackTheNewestByNumber) {
  EXPECT_FALSE(folder->newest());
  save({9, 10});
  const StoredCheckpoint newest = folder->newest().value();
  EXPECT_EQ(newest.read(kModelFile), sample_model(10));
  EXPECT_EQ(newest.manifest().job, attempt_of("a"));
  EXPECT_EQ(newest.manifest().files.at(kModelFile), FileDigest::of(sample_model(10)));
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Checkpoints, TellsOfProgressWhichMayGiveUp) {
  const std::string large(3'000'000, 'x');
  std::vector<std::int64_t> pieces;
  folder->commit({.step = 1}, {{"a", {.rest = {large}}}},
                 [&](std::int64_t bytes) { pieces.push_back(bytes); });
  EXPECT_THAT(pieces, ElementsAre(1 << 20, 1 << 20, 3'000'000 - (2 << 20)));
  EXPECT_THROW(folder->commit({.step = 2}, {{"a", {.rest = {large}}}}, [](auto) { throw std::bad_alloc(); }),
               std::bad_alloc);
  EXPECT_EQ(folder->newest()->read("a"), large);
}

TEST_F(Checkpoints, PrunesTheOldestAndNothingOfTheUsers) {
  save({1, 2, 3});
  for (const char* name : {"step-", "step--1", "step-01", "step-1.bak", "step-99999999999999999999"}) {
    fs::create_directory(run / "checkpoints" / name);
  }
  fs::rename(folder->path_of(1), scratch / "kept");
  fs::create_directory_symlink(scratch / "kept", folder->path_of(1));
  folder->prune(2);
  EXPECT_THAT(entries("checkpoints"), ElementsAre(".writers", "step-", "step--1", "step-01", "step-1.bak",
                                                  "step-2", "step-3", "step-99999999999999999999"));
  EXPECT_EQ(StoredCheckpoint(scratch / "kept").read(kModelFile), sample_model(1));
}

TEST_F(Checkpoints, PrunesNothingForTheSakeOfOneThatItHasNotChecked) {
  save({1, 2});
  fs::create_directory(folder->path_of(3));
  folder->prune(1);
  EXPECT_THAT(folder->steps(), ElementsAre(2, 3));
  reopen({});
  folder->prune(1);
  EXPECT_THAT(folder->steps(), ElementsAre(2, 3));
}

TEST_F(Checkpoints, SetsEachDamagedOneAsideAndUsesTheOneBefore) {
  save({1});
  for (int round = 0; round < 2; ++round) {
    save({2});
    fs::resize_file(folder->path_of(2) / kModelFile, 5);
    EXPECT_EQ(folder->newest()->manifest().step, 1);
  }
  EXPECT_THAT(entries("checkpoints"),
              ElementsAre(".writers", "damaged-step-2", "damaged-step-2.2", "step-1"));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("step-2 is damaged"), HasSubstr("damaged-step-2.2")));

  fs::remove_all(folder->path_of(1));
  EXPECT_THAT([&] { folder->newest(); },
              throws<InputError>("damaged-step-2 and no checkpoint that is whole"));
  folder->start_afresh({});
  EXPECT_FALSE(folder->newest());
}

TEST_F(Checkpoints, StopsEveryTimeIfAllAreDamaged) {
  save({1});
  fs::resize_file(folder->path_of(1) / kModelFile, 0);
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT([&] { folder->newest(); }, throws<InputError>("no older checkpoint"));
  }
  EXPECT_THAT(folder->steps(), ElementsAre(1));
}

TEST_F(Checkpoints, RefusesANewerFormatAndLeavesItAlone) {
  save({1, 2});
  write_file(folder->path_of(2) / kManifestName, R"({"format_version": 2})");
  EXPECT_THAT([&] { folder->newest(); },
              throws<InputError>("format version 2 and this Muster reads up to 1"));
  EXPECT_THAT(folder->steps(), ElementsAre(1, 2));
}

TEST_F(Checkpoints, NeverOverwritesOrWritesWhatCouldNotBeRead) {
  save({5});
  for (const int step : {4, 5}) EXPECT_THAT([&] { save({step}); }, throws<InputError>("step-5 exists"));
  for (const char* name : {"manifest.json", "../a"}) {
    EXPECT_THAT([&] { folder->commit({.step = 6}, {{name, {}}}); }, throws<InputError>(name));
  }
  EXPECT_THAT(
      [&] { folder->commit({.step = 6, .settings = {{"a", std::string(kMaxManifestBytes, 'x')}}}, {}); },
      throws<InputError>("larger than 16 MiB"));
}

TEST_F(Checkpoints, AFreshStartMovesOnlyTheRunsFilesAndOnceInAJob) {
  const RunFiles files{.patterns = {"*.log", "best", "p*"}, .except = {"open.log"}};
  EXPECT_FALSE(folder->start_afresh(files));
  save({1});
  fs::create_directory(run / "best");
  for (const char* name : {"best/a", "not \xFF utf-8.log", "open.log", "thesis.tex"})
    write_file(run / name, "");
  reopen({.launch = "muster:b", .slurm_job = ":7"});
  EXPECT_EQ(folder->start_afresh(files), run / "previous-1");
  EXPECT_THAT(entries("."), ElementsAre("checkpoints", "open.log", "previous-1", "thesis.tex"));
  EXPECT_THAT(entries("previous-1"), ElementsAre("best", "checkpoints", "not \xFF utf-8.log"));
  save({1});

  reopen({.launch = "muster:c", .slurm_job = ":7", .requeues = 1});
  EXPECT_FALSE(folder->start_afresh(files));
  EXPECT_THAT(folder->steps(), ElementsAre(1));
  reopen({.launch = "muster:d", .slurm_job = ":8"});
  EXPECT_EQ(folder->start_afresh(files), run / "previous-2");
  EXPECT_THAT(entries("previous-2"), ElementsAre("checkpoints"));
}

TEST_F(Checkpoints, WhatAJobResumesFromStaysInPlaceForItsNextAttempt) {
  save({1, 2});
  fs::rename(folder->path_of(1), run / "best");
  folder->make_way_for(folder->choose(run / "best"), {.patterns = {"best"}});
  EXPECT_THAT(entries("previous-1/checkpoints"), ElementsAre("step-2"));
  reopen(attempt_of("a", 1));
  EXPECT_EQ(folder->choose(run / "best").manifest().step, 1);
}

TEST_F(Checkpoints, AFormerHolderChangesNothingThroughALinkedFolder) {
  folder.reset();
  fs::rename(run / "checkpoints", scratch / "elsewhere");
  fs::create_directory_symlink("../elsewhere", run / "checkpoints");
  reopen(attempt_of("a"));
  write_file(run / "old.log", "");
  folder->start_afresh({.patterns = {"*.log"}});
  EXPECT_THAT(entries("previous-1"), ElementsAre("old.log"));
  save({1, 2, 3});
  fs::remove(folder->path_of(3) / kModelFile);

  const CheckpointFolder next(run, {.claim = {.job = attempt_of("a", 1)}});
  EXPECT_THROW(save({4}), Fenced);
  EXPECT_THROW(folder->prune(1), Fenced);
  EXPECT_THROW(folder->newest(), Fenced);
  EXPECT_THROW(folder->start_afresh({}), Fenced);
  EXPECT_THAT(entries("checkpoints"), ElementsAre(".writers", "step-1", "step-2", "step-3"));
}

TEST_F(Checkpoints, AFullDiskLeavesTheOldOneAndIsFreedAgain) {
  on_small_disk([&] {
    save_sample(*folder, 1, "a", 600'000);
    const std::uintmax_t free = fs::space(run / "checkpoints").free;
    EXPECT_THAT([&] { save_sample(*folder, 2, "a", 600'000); },
                throws<Error>("step-2/optimizer.safetensors: No space left on device"));
    EXPECT_EQ(fs::space(run / "checkpoints").free, free);
    EXPECT_EQ(folder->newest()->manifest().step, 1);

    // As if it had been killed when the disk was full to the brim.
    const fs::path generation = run / "checkpoints/.writers/generation-1";
    const fs::path work = generation / Holder::read(Storage(), generation).value().work;
    EXPECT_THROW(write_file(work / "half", std::string(1 << 20, 'x')), Error);
    CheckpointFolder next(run, {.claim = {.job = attempt_of("a", 1)}});
    save_sample(next, 2);
  });
}

TEST_F(Checkpoints, OnAFileSystemOfTheirOwnTheyAreSetAsideThere) {
  on_small_disk([&] {
    save({1});
    EXPECT_EQ(folder->start_afresh({}), run / "checkpoints/previous-1");
    EXPECT_THAT(entries("checkpoints/previous-1"), ElementsAre("step-1"));
    EXPECT_FALSE(folder->newest());
  });
}

TEST_F(Checkpoints, AWriterThatIsKilledAtAnyMomentLosesNothing) {
  save({0});
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure can be replayed
  std::int64_t seen = 0;
  for (int round = 0; round < 20; ++round) {
    folder.reset();
    Forked writer([&] {
      reopen({});
      const std::int64_t first = folder->newest()->manifest().step + 1;
      for (std::int64_t step = first; step < first + 100'000; ++step) {
        save_sample(*folder, step, "a", 100'000);
        folder->prune(1);
      }
      return 0;
    });
    wait_until([&, before = seen] {
      for (const std::int64_t step : Storage().numbered(run / "checkpoints", kStepPrefix)) seen = step;
      return seen > before;
    });
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 5000));
    writer.signal(SIGKILL);
    ASSERT_EQ(writer.wait(), 128 + SIGKILL);
    reopen({});
    const StoredCheckpoint newest = folder->newest().value();
    ASSERT_GE(newest.manifest().step, seen);
    seen = newest.manifest().step;
    EXPECT_EQ(newest.read(kModelFile), sample_model(seen));
  }
  EXPECT_THAT(warnings, IsEmpty());
}

}  // namespace
}  // namespace muster::formats
