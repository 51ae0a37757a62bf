"""Signals to `muster` reach the ranks, and those that stop the job leave time to save."""

import os
import signal
import sys
from pathlib import Path

import pytest

from harness import AS_SHELL_JOB, wait_until

# Prints each signal that it gets. After SIGUSR2 it takes those that are still pending, and exits with 0.
LISTENER = (
    sys.executable,
    "-c",
    """
import os, pathlib, signal
rank = os.environ["RANK"]
heard = [signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2]
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
pathlib.Path("ready" + rank).touch()
patience = 30
while info := signal.sigtimedwait(heard, patience):
    name = signal.Signals(info.si_signo).name
    print(rank, name, flush=True)
    pathlib.Path(name + rank).touch()
    patience = 0 if name == "SIGUSR2" else patience
""",
)


def start_listeners(jobs, *flags, **options):
    job = jobs.start("-np", 2, *flags, *LISTENER, **options)
    jobs.await_files("ready0", "ready1")
    return job


def send(jobs, job, name):
    """Signals `muster`'s process group, as a terminal does, and waits until both ranks have heard."""
    os.killpg(job.pid, signal.Signals[name])
    jobs.await_files(name + "0", name + "1")


def heard_once(*names):
    return sorted(f"{rank} {name}" for rank in (0, 1) for name in names)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_stop_signal_reaches_every_rank_once_and_is_no_success(jobs, name):
    job = start_listeners(
        jobs, "--max-restarts", 3, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    )
    send(jobs, job, name)
    send(jobs, job, "SIGUSR2")
    result = jobs.finish(job)
    assert result.returncode == 128 + signal.Signals[name]
    assert sorted(result.stdout.splitlines()) == heard_once(name, "SIGUSR2")
    assert result.stderr.startswith(f"muster: got {name}; the ranks have 30 s to end")
    assert len(result.stderr.splitlines()) == 1


def test_user_signals_reach_every_rank_once_and_the_job_goes_on(jobs):
    job = start_listeners(jobs)
    send(jobs, job, "SIGUSR1")
    send(jobs, job, "SIGUSR2")
    result = jobs.finish(job)
    assert (result.returncode, result.stderr) == (0, "")
    assert sorted(result.stdout.splitlines()) == heard_once("SIGUSR1", "SIGUSR2")


def test_the_agent_survives_signals_and_nohup_is_respected(jobs):
    job = start_listeners(jobs, wrapper=["nohup"])
    job.send_signal(signal.SIGHUP)
    for part in ("muster-keeper", "muster-worker"):
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            os.kill(jobs.pid_of(part), number)
    send(jobs, job, "SIGUSR2")
    result = jobs.finish(job)
    assert (result.returncode, sorted(result.stdout.splitlines())) == (0, heard_once("SIGUSR2"))


def test_ranks_are_killed_when_the_grace_is_over(jobs):
    job = start_listeners(jobs, "--grace", 0.2)
    job.terminate()
    result = jobs.finish(job)
    assert result.returncode == 143
    assert result.stderr.splitlines() == [
        "muster: got SIGTERM; the ranks have 0.2 s to end",
        "muster: killing what is left of the job",
    ]


def test_a_second_ctrl_c_ends_the_job_at_once(jobs):
    job = start_listeners(jobs, "--grace", 1000)
    send(jobs, job, "SIGINT")
    job.send_signal(signal.SIGINT)
    result = jobs.finish(job)
    assert result.returncode == 130
    assert "killing what is left" in result.stderr


def test_ctrl_c_does_not_wait_for_what_the_ranks_leave_behind(jobs):
    script = "sleep 60 & setsid sh -c 'sleep 60 & touch ready$RANK' & exec sleep 60"
    job = jobs.start("-np", 2, "--grace", 1000, "sh", "-c", script)
    jobs.await_files("ready0", "ready1")
    job.send_signal(signal.SIGINT)
    assert jobs.finish(job).returncode == 130
    assert jobs.processes() == {}


@pytest.mark.parametrize("name", ["TERM", "INT"])
@pytest.mark.parametrize("while_saving", [":", '""', "-"], ids=["handled", "ignored", "default"])
def test_a_program_may_save_after_its_wrapper_has_died(jobs, name, while_saving):
    save = "touch saving; while [ -e /proc/$PPID ]; do sleep 0.01; done; sleep 0.2; echo saved; exit"
    program = f"trap 'trap {while_saving} {name}; {save}' {name}; sleep 600 & touch ready; wait"
    wait = "until [ -e saving ]; do sleep 0.01; done; exit"
    wrapper = f"""trap '{wait}' {name}; env --default-signal sh -c "$0" & wait"""
    job = jobs.start("-np", 1, "--grace", 1000, "sh", "-c", wrapper, program)
    jobs.await_files("ready")
    job.send_signal(number := signal.Signals[f"SIG{name}"])
    result = jobs.finish(job)
    assert (result.returncode, result.stdout) == (128 + number, "saved\n")


def test_a_program_whose_wrapper_died_first_is_told_to_stop_and_not_just_killed(jobs):
    program = "trap 'echo saved; exit' TERM; sleep 600 & kill $PPID; wait"
    result = jobs.run("-np", 1, "sh", "-c", 'sh -c "$0"; echo not reached', program)
    assert (result.returncode, result.stdout) == (143, "saved\n")


def test_the_ranks_go_on_writing_after_ctrl_z(jobs):
    script = "touch up; until [ -e go ]; do sleep 0.01; done; seq 500000; touch written"
    job = jobs.start("-np", 1, "sh", "-c", script, wrapper=AS_SHELL_JOB)
    jobs.await_files("up")
    launcher = jobs.pid_of("muster")
    os.kill(launcher, signal.SIGTSTP)
    wait_until(lambda: "stopped" in Path(f"/proc/{launcher}/status").read_text(), "muster to stop")
    (jobs.folder / "go").touch()
    jobs.await_files("written")
    os.kill(launcher, signal.SIGCONT)
    assert jobs.finish(job).stdout.split() == [str(number + 1) for number in range(500_000)]
