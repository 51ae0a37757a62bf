// A job meets a fault at every one of its file operations in turn, and its next attempt must find all in
// order.

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <random>

#include <gmock/gmock.h>

#include "formats/malformed.h"
#include "tests/formats/sample_runs.h"
#include "tests/formats/simulated_disk.h"

namespace muster::formats {
namespace {

using testing::HasSubstr;
using Process = SimulatedDisk::Process;
using Files = std::map<std::string, std::string>;

enum class Start { NewFolder, GoOn, PastDamage, Fresh, OlderStep, OtherFolder };

Files without_claims(Files files) {
  std::erase_if(files, [](const auto& file) { return file.first.find("/.writers/") != std::string::npos; });
  return files;
}

/// The job "new", whose folder /run holds steps 1 to 3 of the job "old". /other holds its step 2.
class TrialJob {
 public:
  explicit TrialJob(Start start) : start_(start) {
    Process process(disk);
    const Storage storage(process);
    CheckpointFolder other("/other", simulated(process, {}));
    save_sample(other, 2, "other");
    if (start == Start::NewFolder) return;
    CheckpointFolder old("/run", simulated(process, attempt_of("old")));
    for (const int step : {1, 2, 3}) save_sample(old, step, "old");
    if (start == Start::PastDamage) storage.write(old.path_of(3) / kModelFile, "damage");
    for (const char* name : {"/run/metrics.jsonl", "/run/notes.txt"}) storage.write(name, name);
    storage.sync_folder("/run");
    before_ = without_claims(disk.files());
  }

  /// Starts as the runtime does, and saves two steps with keep=1. It holds the folder until that is dropped.
  std::unique_ptr<CheckpointFolder> attempt(Process& process) {
    auto folder =
        std::make_unique<CheckpointFolder>("/run", simulated(process, attempt_of("new", attempts_++)));
    const std::int64_t saved_before = saved_;
    const std::optional<StoredCheckpoint> found = begin(*folder);
    const std::int64_t step = found ? found->manifest().step : 0;
    std::string model;
    try {
      if (found) model = found->read(kModelFile);
    } catch (const Error&) {
      folder->check_claim();
      throw;
    }
    folder->check_claim();
    EXPECT_GE(step, std::max(saved_before, first_step()));
    EXPECT_EQ(model, step == first_step() ? first_model() : sample_model(step, "new"));
    for (const std::int64_t next : {step + 1, step + 2}) {
      save_sample(*folder, next, "new");
      saved_ = std::max(saved_, next);
      folder->prune(1);
    }
    return folder;
  }

  /// An attempt in which `fault` runs before each call, given its number. Returns the error that ended it.
  std::string attempt_with(const std::function<int(int number, std::string_view call)>& fault) {
    Process process(disk);
    calls = 0;
    process.before = [&](std::string_view call) { return fault(calls++, call); };
    try {
      attempt(process);
      return "";
    } catch (const Malformed& error) {
      ADD_FAILURE() << "taken for damage: " << error.what();
      return error.what();
    } catch (const Fenced& error) {
      return std::string("fenced: ") + error.what();
    } catch (const Error& error) {
      return error.what();
    }
  }

  void attempt_killed_at(int at) {
    attempt_with([&](int number, std::string_view) { return number >= at ? EIO : 0; });
  }

  /// Whatever has happened, no step-N is half there, and one more attempt leaves exactly the right files.
  void expect_recovery() {
    Process process(disk);
    const Storage storage(process);
    if (storage.exists("/run/checkpoints")) {
      for (const std::int64_t step : storage.numbered("/run/checkpoints", kStepPrefix)) {
        if (start_ == Start::PastDamage && step == 3) continue;
        EXPECT_NO_THROW(StoredCheckpoint("/run/checkpoints/step-" + std::to_string(step), storage).verify());
      }
    }
    ASSERT_NO_THROW(attempt(process));
    Files left = disk.files();
    const std::string newest = "/run/checkpoints/step-" + std::to_string(saved_) + "/";
    EXPECT_EQ(left[newest + kModelFile], sample_model(saved_, "new"));
    std::erase_if(left, [&](const auto& file) {
      const std::string& path = file.first;
      return !path.starts_with("/run/") || path.starts_with(newest) || path.ends_with("/moved.json");
    });
    const auto of_claim = [](const auto& file) {
      return file.first.find("/generation-") != std::string::npos;
    };
    EXPECT_EQ(std::erase_if(left, of_claim), 2U);  // the last one's record and lock
    EXPECT_EQ(left, what_must_stay());
  }

  SimulatedDisk disk;
  int calls = 0;

 private:
  std::optional<StoredCheckpoint> begin(CheckpointFolder& folder) const {
    const RunFiles files{.patterns = {"*.jsonl"}};
    if (start_ == Start::Fresh) folder.start_afresh(files);
    if (start_ != Start::OlderStep && start_ != Start::OtherFolder) return folder.newest();
    StoredCheckpoint chosen =
        folder.choose(start_ == Start::OlderStep ? "/run/checkpoints/step-2" : "/other");
    folder.make_way_for(chosen, files);
    return chosen;
  }

  std::int64_t first_step() const {
    if (start_ == Start::NewFolder || start_ == Start::Fresh) return 0;
    return start_ == Start::GoOn ? 3 : 2;
  }

  std::string first_model() const {
    return first_step() == 0 ? ""
                             : sample_model(first_step(), start_ == Start::OtherFolder ? "other" : "old");
  }

  Files what_must_stay() const {
    const bool all_moves = start_ == Start::Fresh || start_ == Start::OtherFolder;
    Files files;
    for (const auto& [path, bytes] : before_) {
      if (!path.starts_with("/run/")) continue;
      const std::string previous = "/run/previous-1/" + path.substr(5);
      const bool is_metrics = path == "/run/metrics.jsonl";
      const bool is_newest = path.starts_with("/run/checkpoints/step-3/");
      if (path == "/run/notes.txt" || (is_metrics && !all_moves)) files[path] = bytes;
      if (all_moves && path != "/run/notes.txt") files[previous] = bytes;
      if (start_ == Start::OlderStep && (is_metrics || is_newest)) files[previous] = bytes;
      if (start_ == Start::PastDamage && is_newest)
        files["/run/checkpoints/damaged-" + path.substr(17)] = bytes;
    }
    return files;
  }

  Start start_;
  Files before_;
  std::int64_t attempts_ = 0;
  std::int64_t saved_ = 0;
};

struct AtEveryCall : testing::TestWithParam<Start> {
  static int count_calls() {
    TrialJob job(GetParam());
    EXPECT_EQ(job.attempt_with([](int, std::string_view) { return 0; }), "");
    return job.calls;
  }

  static void for_each_call(const std::function<void(TrialJob&, int)>& trial) {
    const int calls = count_calls();
    ASSERT_GT(calls, 50);
    for (int at = 0; at <= calls && !HasFailure(); ++at) {
      SCOPED_TRACE("at call " + std::to_string(at));
      TrialJob job(GetParam());
      trial(job, at);
      job.expect_recovery();
    }
  }
};

TEST_P(AtEveryCall, TheProcessIsKilled) {
  for_each_call([](TrialJob& job, int at) { job.attempt_killed_at(at); });
}

TEST_P(AtEveryCall, ThePowerFails) {
  for (const int round : {0, 1, 2}) {
    for_each_call([&](TrialJob& job, int at) {
      job.attempt_killed_at(at);
      job.disk.lose_power(round * (1000 + at));
    });
  }
}

TEST_P(AtEveryCall, OneCallFails) {
  for (const int cause : {EIO, ESTALE, EACCES}) {
    for_each_call([&](TrialJob& job, int at) {
      const std::string error = job.attempt_with([&](int number, auto) { return number == at ? cause : 0; });
      if (error.empty()) return;
      EXPECT_THAT(error, testing::AllOf(HasSubstr(" /"), HasSubstr(std::strerror(cause))));
      // Not so with EACCES, which a folder above the run's may answer for good.
      if (cause == EIO) job.disk.lose_power(at);
    });
  }
}

TEST_P(AtEveryCall, TheDiskFillsUp) {
  for_each_call([](TrialJob& job, int at) {
    const std::string error = job.attempt_with([&](int number, std::string_view call) {
      const bool needs_space = call == "write" || call == "sync" || call == "create" || call == "make_folder";
      return number >= at && needs_space ? ENOSPC : 0;
    });
    if (error.empty()) return;
    EXPECT_THAT(error, testing::AllOf(HasSubstr(" /run"), HasSubstr("No space left on device")));
    for (const auto& [path, bytes] : job.disk.files()) {
      EXPECT_FALSE(path.find("/.writers/") != std::string::npos && path.find("step-") != std::string::npos)
          << path;
    }
  });
}

TEST_P(AtEveryCall, TheProcessIsFrozenUntilTheNextAttemptHasSaved) {
  int fenced = 0;
  for_each_call([&](TrialJob& job, int at) {
    Process process(job.disk);
    std::unique_ptr<CheckpointFolder> successor;
    Files at_thaw;
    const std::string error = job.attempt_with([&](int number, std::string_view) {
      if (number != at) return 0;
      successor = job.attempt(process);
      at_thaw = without_claims(job.disk.files());
      return 0;
    });
    if (!successor) return;
    EXPECT_EQ(without_claims(job.disk.files()), at_thaw);
    EXPECT_NO_THROW(successor->check_claim());
    if (error.empty()) return;  // it had nothing left to change
    EXPECT_THAT(error, HasSubstr("fenced: /run/checkpoints has been taken over by a later attempt"));
    ++fenced;
  });
  EXPECT_GT(fenced, count_calls() - 20);
}

TEST_P(AtEveryCall, ReadsAndWritesAreShort) {
  TrialJob job(GetParam());
  Process process(job.disk);
  process.max_transfer = 3;
  job.attempt(process);
  job.expect_recovery();
}

// What one attempt left unsynced, the next may build on before the power fails.
TEST_P(AtEveryCall, FaultFollowsFault) {
  const int calls = count_calls();
  for (std::uint32_t seed = 1; seed <= 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    TrialJob job(GetParam());
    for (int attempt = 0; attempt < 5; ++attempt) {
      job.attempt_killed_at(static_cast<int>(random() % calls));
      if (random() % 2 == 0) job.disk.lose_power(random() % 4 * seed);
    }
    job.expect_recovery();
  }
}

TEST(Revising, AFaultAtAnyCallLeavesTheOldStateOrTheNew) {
  enum class Fault { OneCall, Kill, Power };
  for (const Fault fault : {Fault::OneCall, Fault::Kill, Fault::Power}) {
    for (int at = 0, calls = 1; at <= calls && !HasFailure(); ++at) {
      SCOPED_TRACE("at call " + std::to_string(at));
      SimulatedDisk disk;
      bool revised = false;
      {
        Process process(disk);
        CheckpointFolder folder("/run", simulated(process, attempt_of("job")));
        save_sample(folder, 4, "old");
        calls = 0;
        process.before = [&](std::string_view) {
          const int number = calls++;
          return number == at || (number > at && fault != Fault::OneCall) ? EIO : 0;
        };
        try {
          folder.revise({.step = 4}, {{kModelFile, {.head = sample_model(4, "new")}}});
          revised = true;
        } catch (const Error& error) {
          EXPECT_THAT(error.what(), HasSubstr(std::strerror(EIO)));
        }
      }
      if (fault == Fault::Power) disk.lose_power(at);
      Process next(disk);
      CheckpointFolder folder("/run", simulated(next, attempt_of("job", 1)));
      const std::string model = folder.newest().value().read(kModelFile);
      EXPECT_TRUE(model == sample_model(4, "new") || (!revised && model == sample_model(4, "old"))) << model;
      EXPECT_THAT(Storage(next).list("/run/checkpoints"), testing::ElementsAre(".writers", "step-4"));
    }
  }
}

TEST(Clearing, WhatAKilledProcessWasPruningDoesNotComeBackInParts) {
  TrialJob unharmed(Start::GoOn);
  std::vector<int> after_renames;
  unharmed.attempt_with([&](int number, std::string_view call) {
    if (call == "rename") after_renames.push_back(number + 1);
    return 0;
  });
  for (const int at : after_renames) {
    for (std::uint32_t seed = 1; seed <= 10; ++seed) {
      TrialJob job(Start::GoOn);
      job.attempt_killed_at(at);
      {
        Process next(job.disk);
        const CheckpointFolder folder("/run", simulated(next, {}));
        next.before = [](std::string_view) { return EIO; };
      }
      job.disk.lose_power(seed);
      job.expect_recovery();
    }
  }
}

TEST(Moving, AProcessThatWakesUpLeavesTheNewRunsFilesAlone) {
  const RunFiles files{.patterns = {"log"}};
  for (int at = 0; !HasFailure(); ++at) {
    SimulatedDisk disk;
    Process old(disk);
    Process next(disk);
    Storage(next).create_folders("/run");
    Storage(next).write("/run/log", "old");
    CheckpointFolder frozen("/run", simulated(old, attempt_of("job", 0)));
    int calls = 0;
    old.before = [&](std::string_view) {
      if (calls++ != at) return 0;
      CheckpointFolder("/run", simulated(next, attempt_of("job", 1))).start_afresh(files);
      Storage(next).write("/run/log", "new");
      return 0;
    };
    try {
      frozen.start_afresh(files);
    } catch (const Fenced&) {
      EXPECT_GT(calls, at);
    }
    old.before = next.before;
    if (calls <= at) break;  // it has been frozen at each of them
    EXPECT_EQ(without_claims(disk.files()), (Files{{"/run/log", "new"}, {"/run/previous-1/log", "old"}}))
        << at;
  }
}

std::string name_of_start(const testing::TestParamInfo<Start>& start) {
  return std::array{"NewFolder", "GoOn", "PastDamage", "Fresh", "OlderStep", "OtherFolder"}[start.index];
}

INSTANTIATE_TEST_SUITE_P(, AtEveryCall,
                         testing::Values(Start::NewFolder, Start::GoOn, Start::PastDamage, Start::Fresh,
                                         Start::OlderStep, Start::OtherFolder),
                         name_of_start);

}  // namespace
}  // namespace muster::formats
