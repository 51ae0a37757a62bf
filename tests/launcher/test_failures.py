"""Ranks, agents and `muster` itself die. The job restarts or says why not, and leaves no process behind."""

import contextlib
import os
import signal
import socket

import pytest

from harness import wait_until

HOST = socket.gethostname()

# Each rank ignores every polite signal, and has a grandchild in a session of its own that does too.
STUBBORN = """
trap '' INT TERM HUP
setsid sh -c 'sleep 60 & touch ready$RANK; wait' &
exec sleep 60
"""


@pytest.mark.parametrize(
    ("death", "status", "how"),
    [("exit 3", 3, "exited with status 3"), ("kill -KILL $$", 137, "was killed by SIGKILL")],
)
def test_the_first_cause_is_reported_after_its_last_output(jobs, death, status, how):
    script = f"[ $RANK = 1 ] || exec sleep 60; printf 'last words' >&2; {death}"
    result = jobs.run("-np", 3, "sh", "-c", script)
    assert (result.returncode, result.stderr) == (status, f"last words\nmuster: rank 1 on {HOST} {how}\n")


def test_last_words_are_repeated_when_other_ranks_bury_them(jobs):
    script = """
    if [ $RANK = 0 ]; then
        trap 'until grep -q memory log; do sleep 0.01; done; echo lost a peer >&2; exit 1' TERM
        sleep 60 & touch ready; wait
    fi
    until [ -e ready ]; do sleep 0.01; done
    echo out of memory >&2; exit 3
    """
    with (jobs.folder / "log").open("w") as log:
        assert jobs.run("-np", 2, "sh", "-c", script, stderr=log).returncode == 3
    assert (jobs.folder / "log").read_text().splitlines()[-3:] == [
        "lost a peer",
        f"muster: rank 1 on {HOST} exited with status 3",
        "muster:   rank 1 said: out of memory",
    ]


def test_a_restart_begins_only_when_the_attempt_before_is_gone(jobs):
    script = """
    if [ $MUSTER_RESTART_COUNT = 1 ]; then
        for pid in $(cat pids0 pids1); do [ -e /proc/$pid ] && echo $pid is left; done
        echo $RANK again; exit 0
    fi
    trap '' TERM
    setsid sleep 60 &
    echo $$ $! > new$RANK; mv new$RANK pids$RANK
    [ $RANK = 0 ] && exec sleep 60
    until [ -e pids0 ]; do sleep 0.01; done
    kill -KILL $$
    """
    result = jobs.run("-np", 2, "--max-restarts", 3, "sh", "-c", script)
    assert (result.returncode, sorted(result.stdout.splitlines())) == (0, ["0 again", "1 again"])
    assert (
        result.stderr.splitlines()[0]
        == f"muster: rank 1 on {HOST} was killed by SIGKILL; restarting (1 of 3)"
    )


def test_gives_up_with_the_last_status(jobs):
    result = jobs.run("-np", 1, "--max-restarts", 2, "sh", "-c", "exit $((10 + MUSTER_RESTART_COUNT))")
    assert result.returncode == 12
    assert result.stderr.splitlines()[:3] == [
        f"muster: rank 0 on {HOST} exited with status 10; restarting (1 of 2)",
        f"muster: rank 0 on {HOST} exited with status 11; restarting (2 of 2) in 0.5 s",
        f"muster: rank 0 on {HOST} exited with status 12; giving up after 2 restarts",
    ]


def test_bad_input_is_not_restarted(jobs):
    result = jobs.run("-np", 1, "--max-restarts", 2, "sh", "-c", "echo ran; exit 64")
    assert (result.returncode, result.stdout) == (64, "ran\n")
    assert (
        result.stderr
        == f"muster: rank 0 on {HOST} exited with status 64 (bad input); a restart cannot help\n"
    )


def test_a_job_that_succeeds_leaves_no_daemon(jobs):
    result = jobs.run("-np", 2, "sh", "-c", "trap '' TERM; exec >&- 2>&-; setsid sleep 60 & sleep 60 &")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_filter_that_outlives_its_rank_may_finish_the_output(jobs):
    result = jobs.run("-np", 2, "bash", "-c", "exec > >(sleep 0.5; cat); echo $RANK")  # the lag under test
    assert (result.returncode, sorted(result.stdout.split())) == (0, ["0", "1"])


def test_a_daemon_that_holds_the_output_is_killed_after_the_grace_with_a_notice(jobs):
    result = jobs.run("-np", 2, "--grace", 0.1, "sh", "-c", "trap '' TERM; setsid sleep 60 &")
    assert result.returncode == 0
    assert "still hold their output; waiting for up to 0.1 s\nmuster: killing what is left" in result.stderr


def test_the_report_repeats_last_words_that_were_merged_into_stdout(jobs):
    script = """
    trap 'echo peer gone >&2; exit 1' TERM; touch up$RANK
    [ $RANK = 0 ] && { sleep 60 & wait; }
    until [ -e up0 ]; do sleep 0.01; done; echo out of memory >&2; exit 3"""
    result = jobs.run("-np", 2, "--merge-stderr-to-stdout", "sh", "-c", script)
    assert result.stderr.splitlines()[-1] == "muster:   rank 1 said: out of memory"


@pytest.mark.parametrize(("victim", "status"), [("muster", -9), ("muster-keeper", 69), ("muster-worker", 69)])
def test_sigkill_of_any_part_leaves_no_orphan(jobs, victim, status):
    job = jobs.start("-np", 2, "sh", "-c", STUBBORN)
    jobs.await_files("ready0", "ready1")
    os.kill(jobs.pid_of(victim), signal.SIGKILL)
    wait_until(lambda: not jobs.processes(), "all processes to end", timeout=5)
    result = jobs.finish(job)
    assert result.returncode == status
    assert result.stderr == (
        "" if victim == "muster" else f"muster: the agent on {HOST} was killed by SIGKILL\n"
    )


def test_the_next_agent_clears_up_after_one_that_was_killed_whole_and_after_no_other(jobs):
    tmp = jobs.folder / "tmp"
    tmp.mkdir()
    variables = {"TMPDIR": str(tmp)}
    job = jobs.start(
        "-np", 1, "sh", "-c", "touch $MUSTER_HEARTBEAT_FILE ready; exec sleep 100", env=variables
    )
    jobs.await_files("ready")
    victims = [jobs.pid_of(name) for name in ("muster-keeper", "muster-worker")]
    assert jobs.finish(jobs.start("-np", 1, "true", env=variables)).returncode == 0
    assert len(list(tmp.glob("*/*"))) == 1

    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in victims:
            os.kill(pid, number)
    for pid in jobs.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    jobs.finish(job)
    wait_until(lambda: not jobs.processes(), "all processes to end")
    assert len(list(tmp.glob("*/*"))) == 1
    assert jobs.run("-np", 1, "true", env=variables).returncode == 0
    assert not list(tmp.iterdir())


@pytest.mark.parametrize("frozen", ["muster-keeper", "muster-worker"])
def test_a_frozen_half_of_the_agent_does_not_keep_the_ranks_alive(jobs, frozen):
    job = jobs.start("-np", 2, "--grace", 0, "sh", "-c", STUBBORN)
    jobs.await_files("ready0", "ready1")
    os.kill(jobs.pid_of(frozen), signal.SIGSTOP)
    job.terminate()
    assert jobs.finish(job).returncode == 143
    assert jobs.processes() == {}


@pytest.mark.parametrize("victim", ["muster-keeper", "muster-worker"])
def test_a_killed_agent_is_replaced(jobs, victim):
    script = "[ $MUSTER_RESTART_COUNT = 1 ] && exec echo again\n" + STUBBORN
    job = jobs.start("-np", 2, "--max-restarts", 1, "sh", "-c", script)
    jobs.await_files("ready0", "ready1")
    os.kill(jobs.pid_of(victim), signal.SIGKILL)
    result = jobs.finish(job)
    assert (result.returncode, result.stdout) == (0, "again\nagain\n")
    assert result.stderr.startswith(
        f"muster: the agent on {HOST} was killed by SIGKILL; restarting (1 of 1)\n"
    )
