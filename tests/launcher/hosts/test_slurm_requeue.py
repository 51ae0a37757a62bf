"""`--requeue` on a real Slurm: what brings a job back, and what never does."""

import time

import pytest

from harness import BUILD, MUSTER, wait_until
from testbed.batch import BatchJob, salloc

pytestmark = pytest.mark.usefixtures("slurm")

PROBE = BUILD / "tests" / "bin" / "rank_probe"
# Two ranks on two nodes, and room for more jobs beside them.
SMALL = ["--ntasks=2", "--gres=none"]
WAIT = "while :; do sleep 0.05; done 2>/dev/null"
# Each program gets a name as $0. In the job's second run it succeeds at once.
START = 'echo run ${SLURM_RESTART_COUNT:-0}; [ -z "$SLURM_RESTART_COUNT" ] || exit 0; '
PLAIN = START + "touch $0.$RANK; exec sleep 600"
SAVE = (
    "trap '' USR1 TERM; touch saving.$0.$RANK; until [ -e saved ]; do sleep 0.05; done 2>/dev/null; exit 75"
)
SAVING = START + f'trap "{SAVE}" USR1 TERM; touch $0.$RANK; {WAIT}'


def start_jobs(remote, program, *names, flags=()):
    """Side by side, since it takes Slurm a second or two to start any."""
    jobs = [BatchJob(remote, "sh", "-c", program, name, flags=[*SMALL, *flags], out=name) for name in names]
    remote.await_files(*(f"{name}.{rank}" for name in names for rank in (0, 1)))
    return jobs


def await_saving(remote, *jobs):
    remote.await_files(*(f"saving.{job.out.name}.{rank}" for job in jobs for rank in (0, 1)))


def runs_in(text):
    return [line for line in text.splitlines() if line.startswith("run ")]


def test_a_plain_program_that_the_warning_ends_runs_again_and_its_log_goes_on(remote):
    jobs = start_jobs(remote, PLAIN, "batch", "steps")
    remote.shell("head", f"scancel --signal=USR1 --batch {jobs[0].id}; scancel --signal=USR1 {jobs[1].id}")
    for job in jobs:
        job.start_again()
    for job in jobs:
        status, out = job.outcome()
        assert (status, runs_in(out)) == (0, ["run 0", "run 0", "run 1", "run 1"]), out
        assert f"muster: requeued Slurm job {job.id}\n" in out
        assert "restarting" not in out


def test_a_warning_between_two_attempts_is_not_lost(remote):
    """Should it be late, it ends the fourth attempt instead."""
    program = "[ $MUSTER_RESTART_COUNT = 3 ] && exec sleep 600"
    job = BatchJob(remote, "--max-restarts", 9, "sh", "-c", program, flags=SMALL)
    wait_until(lambda: job.out.exists() and "(3 of 9)" in job.out.read_text(), "three failures", timeout=60)
    remote.shell("head", f"scancel --signal=USR1 {job.id}")
    assert job.await_rest()["Restarts"] == "1", job.out.read_text()


def test_a_job_is_requeued_once_however_often_and_by_whom(remote):
    warned, taken = jobs = start_jobs(remote, SAVING, "warned", "taken")
    remote.shell("head", f"scancel --signal=USR1 --batch {warned.id}; scontrol requeue {taken.id}")
    await_saving(remote, *jobs)
    remote.shell("head", f"scancel --signal=USR1 --batch {warned.id}; scancel --signal=USR1 {warned.id}")
    (remote.folder / "saved").touch()
    for job in jobs:
        record = job.await_rest()
        assert (record["JobState"], record["Restarts"]) == ("PENDING", "1"), job.out.read_text()
    assert f"muster: Slurm has requeued job {taken.id}\n" in taken.out.read_text()


def test_scancel_never_requeues(remote):
    last_moment = 'trap "" TERM; [ $1 != requeue ] || scancel $SLURM_JOB_ID; exec /usr/bin/scontrol "$@"'
    remote.script("bin/scontrol", f"#!/bin/sh\n{last_moment}\n")
    plain, while_saving, at_last, by_signal = jobs = start_jobs(remote, SAVING, "a", "b", "c", "d")
    remote.shell("head", f"scancel --signal=USR1 --batch {while_saving.id} {at_last.id}")
    await_saving(remote, while_saving, at_last)
    remote.shell("head", f"scancel --signal=TERM {by_signal.id}; scancel {plain.id} {while_saving.id}")
    await_saving(remote, *jobs)
    (remote.folder / "saved").touch()
    for job in jobs:
        why = "SIGTERM came neither from" if job is by_signal else "the job was cancelled"
        assert f"muster: not requeued: {why}" in job.outcome()[1]
        assert job.record()["Restarts"] == "0"


def test_one_task_of_an_array_is_requeued_and_keeps_output_that_slurm_would_empty(remote):
    """The last task has the id of the whole array."""
    program = "echo run $SLURM_ARRAY_TASK_ID; touch up.$SLURM_ARRAY_TASK_ID; exec sleep 600"
    script = remote.script("job", '#!/bin/sh\nexec muster --requeue "$@"\n')
    job = BatchJob(remote, "sh", "-c", program, flags=["--array=1-2", "-n1"], script=script, out="out%a")
    remote.await_files("up.1", "up.2")
    assert job.record("_2")["JobId"] == job.id
    remote.shell("head", f"scancel --signal=USR1 --batch {job.id}_2")
    assert job.await_rest("_2")["JobState"] == "PENDING"
    assert (job.record("_1")["JobState"], job.record("_1")["Restarts"]) == ("RUNNING", "0")
    out = (remote.folder / "out2.1").read_text()
    assert "add `#SBATCH --open-mode=append`" in out
    assert runs_in(out) == ["run 2"]
    assert f"requeued Slurm job {job.id}_2; its output so far is kept in {remote.folder}/out2.1\n" in out
    remote.shell("head", f"scancel {job.id}")


def test_a_job_that_cannot_be_requeued_says_why(remote):
    preempted = ("sh", "-c", "exit 75")
    forbidden = BatchJob(remote, *preempted, flags=[*SMALL, "--no-requeue"])
    (remote.folder / "bin").mkdir()
    for name in ("sh", "squeue", "srun"):
        (remote.folder / "bin" / name).symlink_to(f"/usr/bin/{name}")
    script = remote.script("job", f'#!/bin/sh\nPATH=$PWD/bin exec {MUSTER} --requeue "$@"\n')
    bare = BatchJob(remote, *preempted, flags=["-n1"], script=script, out="bare")

    result = remote.run("--requeue", *preempted, wrapper=salloc("-n1"))
    assert result.returncode == 75
    assert "muster: --requeue may not work: Slurm requeues only the jobs of sbatch\n" in result.stderr
    assert "muster: not requeued: Slurm requeues only the jobs of sbatch\n" in result.stderr
    for job, why in ((forbidden, "Slurm forbids it; submit"), (bare, "scontrol was not found")):
        status, out = job.outcome()
        assert (status, f"muster: not requeued: {why}" in out) == (75, True), out


def test_ranks_are_told_when_the_allocation_ends(remote):
    before = time.time()
    wrapper = [*salloc("-n1", "--time=1-02:03:00"), "env", "SQUEUE_STATES=PD", "SQUEUE_FORMAT2=Name"]
    (end,) = remote.lines("printenv", "SLURM_JOB_END_TIME", wrapper=wrapper)
    assert before - 3 <= int(end) - (26 * 3600 + 180) <= time.time() + 1


def suspend_a_job_beyond_its_timeouts(remote):
    timeouts = ("--host-timeout", 6, "--hang-timeout", 6, "--max-restarts", 0)
    job = BatchJob(remote, *timeouts, PROBE, "steps=1", "touch=up{rank}", "steps-until=go", flags=SMALL)
    remote.await_files("up0", "up1")
    remote.shell("head", f"scontrol suspend {job.id}; sleep 7; scontrol resume {job.id}; sleep 1")
    (remote.folder / "go").touch()
    return job.outcome()


def test_the_warning_of_sbatch_and_the_time_limit_bring_a_job_back_and_a_suspension_costs_nothing(remote):
    """Slurm looks at time limits only twice a minute, so the suspension fills the wait."""
    (remote.folder / "saved").touch()
    (warned,) = start_jobs(remote, SAVING, "warned", flags=["--signal=USR1@120"])
    (timed_out,) = start_jobs(remote, PLAIN, "timed_out", flags=["--signal=B:CONT@1"])
    remote.shell("head", f"scontrol update job {warned.id} TimeLimit=2")
    remote.shell("head", f"scontrol update job {timed_out.id} EndTime=now+2")
    status, out = suspend_a_job_beyond_its_timeouts(remote)
    assert status == 0, out
    await_saving(remote, warned)
    for job in (warned, timed_out):
        record = job.await_rest()
        assert (record["Restarts"], f"requeued Slurm job {job.id}" in job.out.read_text()) == ("1", True)
    assert "DUE TO TIME LIMIT" in timed_out.out.read_text()
