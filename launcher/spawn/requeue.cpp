#include "launcher/spawn/requeue.h"

#include <csignal>
#include <optional>
#include <sstream>

#include <muster/error.h>

#include "cluster/allocation_end.h"

namespace muster::launcher {
namespace {

constexpr std::chrono::seconds kRequeuePatience{30};

struct JobRecord {
  /// As scontrol needs it: the plain id of an array's last task stands for the whole array.
  std::string name;
  std::string state;
  std::string reason;
  bool is_batch = false;
  bool may_requeue = false;
  bool is_being_preempted = false;
  int restarts = 0;
};

JobRecord look_up(const cluster::Variables& environment, const std::string& job) {
  const os::CommandResult answer = cluster::ask_slurm(
      {"squeue", "--noheader", "--all", "--states=all", "--jobs=" + job,
       "--Format=JobID,ArrayJobID,ArrayTaskID,State,BatchFlag,Requeue,RestartCnt,PreemptTime:24,Reason"},
      environment, kRequeuePatience);
  if (!answer.succeeded) throw Error(answer.failure);
  std::istringstream lines(answer.output);
  for (std::string line; std::getline(lines, line);) {
    JobRecord record;
    std::string id, array, task, preempted_at;
    int batch_flag = 0;
    std::istringstream(line) >> id >> array >> task >> record.state >> batch_flag >> record.may_requeue >>
        record.restarts >> preempted_at >> record.reason;
    if (id != job || preempted_at.empty()) continue;
    record.name = task == "N/A" ? id : array.append("_").append(task);
    record.is_batch = batch_flag != 0;
    record.is_being_preempted = preempted_at.find(':') != std::string::npos;
    return record;
  }
  throw Error("squeue does not list it");
}

}  // namespace

std::string requeue_slurm_job(const cluster::Variables& environment, int signal) {
  const std::string id = cluster::value_of(environment, "SLURM_JOB_ID");
  if (id.empty()) return "nothing is requeued: this is not a Slurm job";
  try {
    const JobRecord job = look_up(environment, id);
    if (!job.is_batch) throw Error("only a job of sbatch can be");
    if (!job.may_requeue) throw Error("it needs `#SBATCH --requeue`");
    const bool timed_out = job.reason == "TimeLimit";
    if (job.state != "RUNNING" && !timed_out) throw Error("it was cancelled");
    if (signal == SIGTERM && !timed_out && !job.is_being_preempted) throw Error("it was stopped by SIGTERM");
    std::vector<std::string> command = {"scontrol", "requeue", job.name};
    if (!timed_out) command.insert(command.end() - 1, "Incomplete");
    const os::CommandResult answer = cluster::ask_slurm(command, environment, kRequeuePatience);
    if (!answer.succeeded) throw Error(answer.failure);
    return "Slurm job " + job.name + " is requeued";
  } catch (const Error& error) {
    return "Slurm job " + id + " is not requeued: " + error.what();
  }
}

}  // namespace muster::launcher
