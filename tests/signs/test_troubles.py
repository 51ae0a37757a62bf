"""What people see when a rank of the runtime is stuck, slow, crashes or throws."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BUILD, MUSTER, run

PROGRAM = BUILD / "tests" / "bin" / "troubled_run"

HANGS = {
    "handler": ("has been stuck", "training", "stuck_in_handler"),
    "dataset": ("has been stuck", "loading data", "stuck_in_dataset"),
    "frozen": ("has been frozen", "training", "frozen_here"),
}
SLOW_PLACES = ["slow_handler", "slow_loss", "slow_dataset"]
SLOW_WORK = ["unhurried", "long_task"]


def watched(*arguments):
    return run(MUSTER, "-np", 2, "--hang-timeout", 3, PROGRAM, *arguments, timeout=120)


def resumed_and_stuck(folder):
    first = run(MUSTER, "-np", 2, PROGRAM, "shm", "none", folder)
    assert first.returncode == 0, first.stderr
    return watched("shm", "handler", folder)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """They mostly sleep, so they run side by side."""
    cases = [("shm", trouble) for trouble in [*SLOW_PLACES, *SLOW_WORK, *HANGS]]
    cases += [("gloo", trouble) for trouble in HANGS]
    with ThreadPoolExecutor(6) as pool:
        started = {case: pool.submit(watched, *case) for case in cases}
        yield started | {"resumed": pool.submit(resumed_and_stuck, tmp_path_factory.mktemp("run"))}


@pytest.mark.parametrize("backend", ["shm", "gloo"])
@pytest.mark.parametrize("trouble", HANGS)
def test_a_stuck_rank_is_named_with_its_phase_and_the_guilty_function(jobs, backend, trouble):
    verdict, phase, function = HANGS[trouble]
    job = jobs[backend, trouble].result()
    assert job.returncode != 0
    assert re.search(rf"muster: rank 1 on \S+ {verdict} for .* at step 3, while {phase}", job.stderr)
    assert re.search(
        rf"\(rank 1\): backtrace at step 3, while {phase}:\n(.*\n)*  #\d+ {function}", job.stderr
    )
    assert "muster: rank 0" not in job.stderr


def test_a_resumed_run_shows_its_true_step(jobs):
    assert re.search(r"muster: rank 1 .* at step 8, while training", jobs["resumed"].result().stderr)


@pytest.mark.parametrize("trouble", SLOW_WORK)
def test_a_slow_first_step_validation_or_long_task_is_no_hang(jobs, trouble):
    job = jobs["shm", trouble].result()
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize("trouble", SLOW_PLACES)
def test_a_steadily_slow_rank_gets_a_warning(jobs, trouble):
    job = jobs["shm", trouble].result()
    assert job.returncode == 0, job.stderr
    assert re.findall(r"rank (\d) on \S+ is steadily slower", job.stderr) == ["1"]


def test_a_crash_prints_its_backtrace():
    job = run(MUSTER, "-np", 2, PROGRAM, "shm", "crash")
    assert job.returncode == 128 + signal.SIGSEGV
    assert "troubled_run (rank 1): SIGSEGV at step 3, while training:\n  #0 crash_here() " in job.stderr


def test_an_uncaught_preemption_is_one_line_of_rank_0():
    job = run(MUSTER, "-np", 2, PROGRAM, "shm", "preempted")
    assert job.returncode == 75
    assert re.findall("troubled_run.*", job.stderr) == ["troubled_run: saved at step 3"]


@pytest.mark.parametrize(
    ("trouble", "status", "line"),
    [("bad_input", 64, "no such file"), ("error", 1, "no such part"), ("foreign_error", -6, "no such row")],
)
def test_an_uncaught_exception_gets_its_line_and_status(trouble, status, line):
    alone = run(PROGRAM, "auto", trouble)
    assert (alone.returncode, alone.stdout) == (status, "unflushed")
    assert f"\ntroubled_run: {line}\n" in alone.stderr
    assert ("SIGABRT at step 3" in alone.stderr) == (status == -signal.SIGABRT)
