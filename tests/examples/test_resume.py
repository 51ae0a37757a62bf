"""A job on three ranks that is killed and resumed writes what an unbroken one does."""

import contextlib
import functools
import os
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest

from examples.fashion import EXAMPLE, command, metrics, outcome, train
from harness import run, wait_until

# No stall of a test lets this run end by itself. The rate is still small, in so long a warm-up.
ENDLESS = ("--epochs", 9999, "--lr", 10)


@pytest.fixture(scope="module")
def unbroken(small_data, tmp_path_factory):
    @functools.cache
    def outcome_with(*flags):
        output = tmp_path_factory.mktemp("unbroken")
        train(output, small_data, *flags)
        return outcome(output)

    return outcome_with


# Before any checkpoint, within an epoch, at the start of the next, and in the last step.
@pytest.mark.parametrize(("backend", "step"), [("shm", 1), ("shm", 4), ("shm", 7), ("shm", 10), ("gloo", 6)])
def test_killed_at_any_step(tmp_path, small_data, unbroken, backend, step):
    log = train(
        tmp_path, small_data, "--backend", backend, "--crash-at", step, "--checkpoint-every", 1, restarts=1
    )
    assert "rank 2 on" in log
    assert "; restarting (1 of 1)" in log
    assert ("resumed from" in log) == (step > 1)
    assert outcome(tmp_path) == unbroken("--backend", backend)


def test_the_same_command_again_resumes_and_then_changes_nothing(tmp_path, small_data, unbroken):
    flags = ["--crash-at", 9, "--checkpoint-every", 3]
    assert run(*command(tmp_path, small_data, *flags)).returncode == 128 + signal.SIGKILL
    for step in ("[36]", "10"):
        log = train(tmp_path, small_data, *flags)
        assert re.search(f"checkpoints/step-{step}\n", log)
        assert ("nothing to do" in log) == (step == "10")
        assert outcome(tmp_path) == unbroken("--backend", "shm")


def ranks_below(pid):
    """The example's processes among the descendants of `pid`."""
    found = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if Path(f"/proc/{pid}/exe").readlink() == EXAMPLE:
            return [pid]
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                found += ranks_below(int(child))
    return found


def test_any_rank_killed_at_any_moment_even_in_a_save(tmp_path, small_data, unbroken):
    choose = random.Random(1)
    words = [str(word) for word in command(tmp_path, small_data, *ENDLESS, "--checkpoint-every", 1)]
    log = tmp_path / "metrics.jsonl"

    def steps_logged():
        return log.read_bytes().count(b"\n") if log.exists() else 0

    for _ in range(3):
        goal = steps_logged() + choose.randint(1, 5)
        with subprocess.Popen(words, stdin=subprocess.DEVNULL) as job:
            try:
                wait_until(lambda goal=goal: steps_logged() >= goal, f"step {goal}", timeout=120)
                os.kill(choose.choice(ranks_below(job.pid)), signal.SIGKILL)
                assert job.wait(timeout=60) == 128 + signal.SIGKILL
            finally:
                job.kill()
    flags = (*ENDLESS, "--max-steps", steps_logged() + 2)
    assert "damaged" not in train(tmp_path, small_data, *flags) + (tmp_path / "train.log").read_text()
    assert outcome(tmp_path) == unbroken(*flags)
    assert not list((tmp_path / "checkpoints" / ".writers").rglob("*step-*"))


def test_a_damaged_checkpoint_costs_only_the_steps_since_the_one_before(tmp_path, small_data):
    train(tmp_path, small_data, "--checkpoint-every", 4, ranks=None)
    whole = outcome(tmp_path)
    os.truncate(tmp_path / "checkpoints" / "step-10" / "model.safetensors", 1000)
    log = train(tmp_path, small_data, ranks=None)
    assert "step-10 is damaged: model.safetensors has 1000 bytes" in log
    assert "checkpoints/step-8\n" in log
    assert outcome(tmp_path) == whole


@pytest.mark.parametrize(("before", "after"), [(3, None), (None, 2)])
def test_a_run_goes_on_with_another_number_of_ranks_and_says_so(tmp_path, small_data, before, after):
    train(tmp_path, small_data, "--max-steps", 3, ranks=before)
    log = train(tmp_path, small_data, ranks=after)
    assert f"world size was {before or 1} and is now {after or 1}" in log
    assert [line["step"] for line in metrics(tmp_path)] == list(range(1, 11))
