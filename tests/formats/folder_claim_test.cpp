#include <atomic>
#include <cerrno>
#include <future>

#include <gmock/gmock.h>

#include "tests/formats/sample_runs.h"
#include "tests/formats/simulated_disk.h"
#include "tests/scratch_folder.h"
#include "tests/throws.h"

namespace muster::formats {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Process = SimulatedDisk::Process;

JobIdentity under_muster(const std::string& id, int attempt, cluster::Variables variables = {}) {
  variables["TORCHELASTIC_RUN_ID"] = id;
  variables["MUSTER_RESTART_COUNT"] = variables["TORCHELASTIC_RESTART_COUNT"] = std::to_string(attempt);
  return JobIdentity::from(variables);
}

JobIdentity under_torchrun(const std::string& id, const std::string& logs, int attempt) {
  const std::string count = std::to_string(attempt);
  return JobIdentity::from(
      {{"TORCHELASTIC_RUN_ID", id},
       {"TORCHELASTIC_RESTART_COUNT", count},
       {"TORCHELASTIC_ERROR_FILE", "/tmp/" + logs + "/attempt_" + count + "/0/error.json"}});
}

cluster::Variables in_slurm(int job, int requeues) {
  cluster::Variables variables = {{"SLURM_JOB_ID", std::to_string(job)}, {"SLURM_CLUSTER_NAME", "alps"}};
  if (requeues > 0) variables["SLURM_RESTART_COUNT"] = std::to_string(requeues);
  return variables;
}

TEST(JobIdentity, KnowsALaterAttemptFromAnotherJob) {
  const std::pair<JobIdentity, JobIdentity> earlier_and_later[] = {
      {under_muster("a", 0), under_muster("a", 2)},
      {under_muster("a", 0, in_slurm(7, 1)), under_muster("a", 1, in_slurm(7, 1))},
      {under_muster("a", 3, in_slurm(7, 0)), under_muster("b", 0, in_slurm(7, 1))},
      {JobIdentity::from(in_slurm(7, 1)), JobIdentity::from(in_slurm(7, 2))},
      {under_torchrun("none", "x", 0), under_torchrun("none", "x", 1)},
      {under_torchrun("mine", "x", 0), under_torchrun("mine", "y", 1)}};
  for (const auto& [earlier, later] : earlier_and_later) {
    EXPECT_TRUE(later.is_later_attempt_of(earlier)) << later.describe();
    EXPECT_FALSE(earlier.is_later_attempt_of(later)) << later.describe();
    EXPECT_FALSE(later.is_later_attempt_of(later)) << later.describe();
    EXPECT_EQ(earlier.is_superseded_by(later), !earlier.launch.starts_with("torchrun")) << later.describe();
  }
  const std::pair<JobIdentity, JobIdentity> strangers[] = {
      {{}, {}},
      {under_muster("a", 0), under_muster("b", 1)},
      {under_muster("a", 0, in_slurm(7, 1)), under_muster("b", 1, in_slurm(7, 1))},  // twice in one salloc
      {under_muster("a", 0, in_slurm(7, 0)), under_muster("b", 0, in_slurm(8, 1))},
      {under_torchrun("none", "x", 0), under_torchrun("none", "y", 1)}};
  for (const auto& [one, other] : strangers) {
    EXPECT_FALSE(one.is_later_attempt_of(other) || other.is_later_attempt_of(one)) << other.describe();
  }
}

auto claim_run(Process& process, const JobIdentity& job, const std::string& host = "node1") {
  return std::make_unique<CheckpointFolder>("/run", simulated(process, job, host));
}

struct Claims : testing::Test {
  SimulatedDisk disk;
  Process first{disk};
  Process second{disk};
  Process third{disk};
};

TEST_F(Claims, AnotherJobIsToldWhoHoldsTheFolderUntilThatLetsGo) {
  auto holder = claim_run(first, under_muster("a", 2, in_slurm(7, 0)));
  EXPECT_THAT([&] { claim_run(second, attempt_of("b"), "node2"); },
              throws<InputError>("another job is writing to /run/checkpoints (pid 7 on node1, Slurm job "
                                 "alps:7, muster:a, restart 2)"));
  save_sample(*holder, 1);
  holder.reset();
  EXPECT_EQ(claim_run(second, attempt_of("b"), "node2")->generation(), 2);
}

TEST_F(Claims, ALaterAttemptTakesOverFromAFrozenOneAndThenHoldsItAsWell) {
  auto frozen = claim_run(first, attempt_of("a", 0));
  const auto next = claim_run(second, attempt_of("a", 1));
  EXPECT_THAT([&] { claim_run(third, attempt_of("b")); }, throws<InputError>("restart 1"));
  EXPECT_THAT([&] { save_sample(*frozen, 1); }, throws<Fenced>("a later attempt"));
  frozen.reset();
  EXPECT_THAT([&] { claim_run(third, attempt_of("b")); }, throws<InputError>("restart 1"));
  save_sample(*next, 1);
}

TEST_F(Claims, AnAttemptThatWakesAfterALaterOneHasEndedStaysOut) {
  claim_run(first, attempt_of("a", 1));
  EXPECT_THAT([&] { claim_run(second, attempt_of("a", 0)); }, throws<Fenced>("a later attempt"));
}

// One is stopped at any of its calls, the other runs to any of its own, and then they end in turn.
// Returns which of them can save afterwards.
std::vector<int> race(const JobIdentity& one, const JobIdentity& other, int stop, int other_stop) {
  SimulatedDisk shared;
  Process a(shared);
  Process b(shared);
  claim_run(a, {});
  std::unique_ptr<CheckpointFolder> folders[2];
  const auto claim = [&](int who, Process& process, const JobIdentity& job) {
    try {
      folders[who] = claim_run(process, job);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::ContainsRegex("another job|a later attempt"));
    }
  };
  std::promise<void> stopped;
  std::promise<void> go_on;
  std::jthread rival;
  int calls[2] = {};
  b.before = [&](std::string_view) {
    if (calls[1]++ != other_stop) return 0;
    stopped.set_value();
    go_on.get_future().wait();
    return 0;
  };
  a.before = [&](std::string_view) {
    if (calls[0]++ != stop) return 0;
    rival = std::jthread([&] {
      claim(1, b, other);
      while (calls[1] <= other_stop) b.before("");
    });
    stopped.get_future().wait();
    return 0;
  };
  claim(0, a, one);
  if (!rival.joinable()) a.before("");
  go_on.set_value();
  rival = {};
  a.before = b.before = [](std::string_view) { return 0; };
  std::vector<int> winners;
  for (const int who : {0, 1}) {
    try {
      if (!folders[who]) continue;
      save_sample(*folders[who], who);
      winners.push_back(who);
    } catch (const Fenced&) {
      folders[who].reset();
    }
  }
  return winners;
}

TEST_F(Claims, OfTwoAtOnceExactlyOneWins) {
  int calls = 0;
  claim_run(first, {});
  second.before = [&](std::string_view) { return ++calls * 0; };
  const auto counted = claim_run(second, {});
  const int last = calls;
  for (int stop = 0; stop < last && !HasFailure(); ++stop) {
    for (int other = stop % 3; other <= last; other += 3) {
      SCOPED_TRACE(std::to_string(stop) + " and " + std::to_string(other));
      EXPECT_EQ(race(attempt_of("a"), attempt_of("b"), stop, other).size(), 1U);
      EXPECT_THAT(race(attempt_of("a", 1), attempt_of("a", 2), stop, other), testing::ElementsAre(1));
      EXPECT_THAT(race(attempt_of("a", 2), attempt_of("a", 1), stop, other), testing::ElementsAre(0));
    }
  }
  second.before = first.before;
}

TEST_F(Claims, ANumberThatIsTakenAgainDoesNotReviveItsFirstHolder) {
  std::unique_ptr<CheckpointFolder> frozen;
  std::unique_ptr<CheckpointFolder> current;
  bool renamed = false;
  first.before = [&](std::string_view call) {
    if (call == "make_folder" && !frozen && Storage(third).exists("/run/checkpoints/.writers")) {
      frozen = claim_run(second, attempt_of("a", 1));
      current = claim_run(third, attempt_of("a", 2));
    }
    if (std::exchange(renamed, call == "rename")) {
      EXPECT_THROW(save_sample(*frozen, 1), Fenced);
    }
    return 0;
  };
  EXPECT_THROW(claim_run(first, attempt_of("a", 0)), Fenced);
  save_sample(*current, 1);
}

TEST_F(Claims, AHolderThatIsFrozenWhileRevisingAStepHarmsNothing) {
  for (int at = 0, calls = 1; at < calls && !HasFailure(); ++at) {
    SimulatedDisk shared;
    Process old(shared);
    Process next(shared);
    const auto frozen = claim_run(old, attempt_of("a", 0));
    save_sample(*frozen, 1);
    std::unique_ptr<CheckpointFolder> successor;
    std::map<std::string, std::string> at_thaw;
    calls = 0;
    old.before = [&](std::string_view) {
      if (calls++ != at) return 0;
      successor = claim_run(next, attempt_of("a", 1));
      EXPECT_TRUE(successor->newest()) << at;
      successor->revise({.step = 1}, {{kModelFile, {.head = "the successor's"}}});
      at_thaw = shared.files();
      return 0;
    };
    try {
      frozen->revise({.step = 1}, {{kModelFile, {.head = "stale"}}});
    } catch (const Fenced&) {
      calls = at + 2;  // there were more to come
    }
    old.before = next.before;
    if (successor) {
      EXPECT_EQ(shared.files(), at_thaw) << at;
    }
  }
}

/// The errno with which flock fails, or 0 where it works but is local to each host.
struct WithoutSharedLocks : testing::TestWithParam<int> {
  WithoutSharedLocks() {
    first.before = second.before = [](std::string_view call) { return call == "lock" ? GetParam() : 0; };
    second.lock_domain = 1;
    newcomer.claim.patience = 100ms;
  }

  SimulatedDisk disk;
  Process first{disk};
  Process second{disk};
  CheckpointFolderOptions newcomer = simulated(second, attempt_of("b"), "node2");
};

TEST_P(WithoutSharedLocks, AHolderOnAnotherHostLivesByItsLease) {
  std::atomic<int> writes = 0;
  first.before = [&](std::string_view call) {
    if (call == "write") ++writes;
    return call == "lock" ? GetParam() : 0;
  };
  CheckpointFolderOptions options = simulated(first, attempt_of("a"));
  options.claim.renewal = 1ms;
  const CheckpointFolder holder("/run", options);
  // However the two are scheduled, the lease is renewed between two looks at it.
  second.before = [&](std::string_view call) {
    if (call == "read") wait_until([&, seen = writes.load()] { return writes > seen + 1; });
    return call == "lock" ? GetParam() : 0;
  };
  EXPECT_THAT([&] { CheckpointFolder("/run", newcomer); }, throws<InputError>("pid 7 on node1"));
}

TEST_P(WithoutSharedLocks, ALeaseThatStandsStillIsTakenOver) {
  const auto silent = claim_run(first, attempt_of("a"));
  CheckpointFolder taken("/run", newcomer);
  save_sample(taken, 1);
  EXPECT_THAT([&] { save_sample(*silent, 2); }, throws<Fenced>("taken over by another job (pid 7 on node2"));
}

INSTANTIATE_TEST_SUITE_P(, WithoutSharedLocks, testing::Values(0, ENOLCK, ENOSYS, EOPNOTSUPP));

struct RealClaims : testing::Test {
  /// Holds the folder until it is killed.
  int hold() const {
    const CheckpointFolder folder(scratch / "run", {.claim = {.job = attempt_of("a")}});
    scratch.write("holding", "");
    return ::pause();
  }

  void open(const fs::path& run, std::chrono::milliseconds patience) const {
    const CheckpointFolder folder(scratch / run, {.claim = {.job = attempt_of("b"), .patience = patience}});
  }

  ScratchFolder scratch;
};

TEST_F(RealClaims, TwoInOneProcessAreRefusedAtOnce) {
  const CheckpointFolder folder(scratch / "run");
  EXPECT_THAT([&] { open("run", 1h); }, throws<InputError>("another job"));
}

TEST_F(RealClaims, AStoppedHolderCountsAndADyingOneIsWaitedFor) {
  const Forked holder([&] { return hold(); });
  wait_until([&] { return fs::exists(scratch / "holding"); });
  holder.signal(SIGSTOP);
  EXPECT_THAT([&] { open("run", 60ms); }, throws<InputError>("pid " + std::to_string(holder.pid())));
  fs::copy(scratch / "run", scratch / "copy", fs::copy_options::recursive);
  open("copy", 0ms);
  const std::jthread killer([&] {
    std::this_thread::sleep_for(50ms);
    holder.signal(SIGKILL);
  });
  open("run", 60s);
}

TEST_F(RealClaims, WithoutALockTheProcessItselfIsLookedUp) {
  using Life = ProcessIdentity::Life;
  Forked holder([&] { return hold(); });
  wait_until([&] { return fs::exists(scratch / "holding"); });
  const fs::path generation = scratch / "run/checkpoints/.writers/generation-1";
  Holder record = Holder::read(Storage(), generation).value();
  record.has_lock = false;
  scratch.write(generation / kHolderFile, record.encode());
  holder.signal(SIGSTOP);
  EXPECT_THAT([&] { open("run", 60ms); }, throws<InputError>("another job"));

  const ProcessIdentity self = ProcessIdentity::of_this_process();
  ProcessIdentity other = record.process;
  other.started = "1";  // an earlier process with that pid
  EXPECT_EQ(other.life_as_seen_by(self), Life::Ended);
  other.pid_namespace = "pid:[1]";
  EXPECT_EQ(other.life_as_seen_by(self), Life::Unknown);

  holder.signal(SIGKILL);
  wait_until([&] { return record.process.life_as_seen_by(self) == Life::Ended; });  // as a zombie
  holder.wait();
  open("run", 0ms);
}

}  // namespace
}  // namespace muster::formats
