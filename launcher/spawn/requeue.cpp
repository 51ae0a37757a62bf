#include "launcher/spawn/requeue.h"

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <sstream>

#include <muster/error.h>

#include "cluster/allocation_end.h"

namespace muster::launcher {
namespace {

constexpr std::chrono::seconds kRequeuePatience{30};
constexpr int kRequeueTries = 2;

struct JobRecord {
  /// As scontrol needs it: the plain id of an array's last task stands for the whole array.
  std::string name;
  /// A job that is cancelled, has run out of time or is requeued is just COMPLETING while we live.
  std::string state;
  std::string reason;
  int batch_flag = 0;
  bool may_requeue = false;
  bool is_being_preempted = false;
  int restarts = 0;

  bool is_running() const { return state == "RUNNING"; }
  bool has_timed_out() const { return !is_running() && reason == "TimeLimit"; }
  bool is_cancelled() const { return !is_running() && !has_timed_out(); }
};

/// The job in which this process runs. Its methods throw Error, whose text says why it is not requeued.
class SlurmJob {
 public:
  explicit SlurmJob(const cluster::Variables& environment)
      : environment_(environment), id_(cluster::value_of(environment, "SLURM_JOB_ID")) {
    if (id_.empty()) throw Error("this is not a Slurm job");
    record_ = look_up();
    if (record_.batch_flag == 0) throw Error("Slurm requeues only the jobs of sbatch");
    if (!record_.may_requeue) throw Error("Slurm forbids it; submit the job with `sbatch --requeue`");
  }

  std::string requeue(int signal) {
    const int restarts = static_cast<int>(
        std::strtol(cluster::value_of(environment_, "SLURM_RESTART_COUNT").c_str(), nullptr, 10));
    if (!record_.is_running() && record_.restarts > restarts) return "Slurm has requeued job " + record_.name;
    for (int tries = 0; tries < kRequeueTries; ++tries) {
      const int restarts_before = record_.restarts;
      const os::CommandResult answer = cluster::ask_slurm(order_for(signal), environment_, kRequeuePatience);
      // The end of the job may have cut the answer short.
      record_ = look_up();
      if (record_.restarts > restarts_before) return "requeued Slurm job " + record_.name;
      if (!answer.succeeded && !record_.is_cancelled()) throw Error(answer.failure);
    }
    throw Error("Slurm has ignored the request");
  }

  /// Slurm opens the files for appending in either case, so they do not tell.
  bool empties_output() const {
    const std::string mode = cluster::value_of(environment_, "SLURM_OPEN_MODE");
    if (!mode.empty()) return mode != "a";
    std::istringstream words(
        cluster::ask_slurm({"scontrol", "show", "config"}, environment_, kRequeuePatience).output);
    std::string word;
    while (words >> word && word != "JobFileAppend") {
    }
    return !(words >> word >> word) || (word != "1" && word != "Yes");
  }

 private:
  std::string ask(const std::vector<std::string>& command) const {
    os::CommandResult answer = cluster::ask_slurm(command, environment_, kRequeuePatience);
    if (!answer.succeeded) throw Error(answer.failure);
    return std::move(answer.output);
  }

  JobRecord look_up() const {
    std::istringstream lines(ask(
        {"squeue", "--noheader", "--all", "--states=all", "--jobs=" + id_,
         "--Format=JobID,ArrayJobID,ArrayTaskID,State,BatchFlag,Requeue,RestartCnt,PreemptTime:24,Reason"}));
    for (std::string line; std::getline(lines, line);) {
      JobRecord record;
      std::string id;
      std::string array;
      std::string task;
      std::string preempted_at;
      std::istringstream(line) >> id >> array >> task >> record.state >> record.batch_flag >>
          record.may_requeue >> record.restarts >> preempted_at >> record.reason;
      if (id != id_ || preempted_at.empty()) continue;
      record.name = task == "N/A" ? id : array.append("_").append(task);
      record.is_being_preempted = preempted_at.find(':') != std::string::npos;
      return record;
    }
    throw Error("squeue does not list job " + id_);
  }

  // A plain requeue revives a cancelled job. With `Incomplete`, Slurm checks in the same breath that the job
  // still runs, and else does nothing, in silence. One that has timed out can no longer be cancelled.
  std::vector<std::string> order_for(int signal) const {
    if (record_.is_cancelled()) throw Error("the job was cancelled");
    if (record_.has_timed_out()) return {"scontrol", "requeue", record_.name};
    if (signal == SIGTERM && !record_.is_being_preempted)
      throw Error("SIGTERM came neither from the time limit nor from preemption");
    return {"scontrol", "requeue", "Incomplete", record_.name};
  }

  const cluster::Variables& environment_;
  std::string id_;
  JobRecord record_;
};

/// Renames the files behind stdout and stderr, and returns the new names. Later output follows them there.
std::string set_output_aside() {
  std::set<std::string> files;
  std::error_code error;
  for (const char* stream : {"/proc/self/fd/1", "/proc/self/fd/2"}) {
    const std::filesystem::path file = std::filesystem::canonical(stream, error);
    if (std::filesystem::is_regular_file(file, error)) files.insert(file);
  }
  std::string names;
  for (const std::string& file : files) {
    int number = 1;
    while (std::filesystem::exists(file + "." + std::to_string(number), error)) ++number;
    const std::string name = file + "." + std::to_string(number);
    std::filesystem::rename(file, name, error);
    if (!error) names += (names.empty() ? "" : " and ") + name;
  }
  return names;
}

}  // namespace

std::optional<std::string> warning_about_requeue(const cluster::Variables& environment) try {
  if (!SlurmJob(environment).empties_output()) return std::nullopt;
  return "Slurm empties the job's output file when it starts again; add `#SBATCH --open-mode=append`";
} catch (const Error& error) {
  return std::string("--requeue may not work: ") + error.what();
}

std::string requeue_slurm_job(const cluster::Variables& environment, int signal) try {
  SlurmJob job(environment);
  const std::string line = job.requeue(signal);
  const std::string files = job.empties_output() ? set_output_aside() : "";
  return files.empty() ? line : line + "; its output so far is kept in " + files;
} catch (const Error& error) {
  return std::string("not requeued: ") + error.what();
}

}  // namespace muster::launcher
