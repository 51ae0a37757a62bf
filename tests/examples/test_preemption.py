"""A job that has to make way saves first, and one whose disk is full keeps what it has."""

import contextlib
import os
import signal
import subprocess

import pytest

from examples.fashion import command, metrics, outcome, train
from examples.test_resume import ENDLESS, ranks_below
from harness import run, wait_until

PREEMPTED = 75
LONG = [*ENDLESS, "--checkpoint-every", 99999]


def saved_steps(output):
    return sorted(int(path.name.removeprefix("step-")) for path in (output / "checkpoints").glob("step-*"))


def test_signals_to_a_rank_or_to_the_launcher_change_no_byte(tmp_path, small_data):
    output = tmp_path / "preempted"
    words = [str(word) for word in command(output, small_data, *LONG, ranks=2)]

    def lines():
        return (output / "metrics.jsonl").read_bytes().count(b"\n")

    def preempt(number, target):
        goal = (saved_steps(output) or [0])[-1] + 1
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as job:
            try:
                wait_until(
                    lambda: (output / "metrics.jsonl").exists() and lines() >= goal, "a step", timeout=120
                )
                pid = target(job.pid)
                for _ in range(3):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, number)
                log = job.communicate(timeout=120)[1]
            finally:
                job.kill()
        assert job.returncode == PREEMPTED, log
        assert saved_steps(output)[-1] == metrics(output)[-1]["step"] >= goal
        assert not (output / "final.safetensors").exists()

    preempt(signal.SIGUSR1, lambda launcher: max(ranks_below(launcher)))
    preempt(signal.SIGTERM, lambda launcher: launcher)
    flags = [*LONG, "--max-steps", saved_steps(output)[-1] + 2]
    train(output, small_data, *flags, ranks=2)
    train(tmp_path / "unbroken", small_data, *flags, ranks=2)
    assert outcome(output) == outcome(tmp_path / "unbroken")


def test_the_end_of_the_allocation_needs_no_signal(tmp_path, small_data):
    ending = ["sh", "-c", 'MUSTER_END_TIME=$(($(date +%s) + 4)) exec "$@"', "sh"]
    result = run(*ending, *command(tmp_path, small_data, *LONG, ranks=2))
    assert result.returncode == PREEMPTED, result.stderr
    assert "the allocation ends in" in result.stderr
    assert saved_steps(tmp_path)[-1:] == [line["step"] for line in metrics(tmp_path)[-1:]]


def test_a_full_disk_costs_no_checkpoint(tmp_path, small_data):
    train(tmp_path / "run", small_data, "--max-steps", 2, ranks=2)
    size = sum(path.stat().st_size for path in (tmp_path / "run" / "checkpoints" / "step-2").iterdir())
    disk = tmp_path / "disk"
    disk.mkdir()
    script = (
        f'cd "$0"; mount -t tmpfs -o size={size * 3 // 2 + 100_000} none disk'
        ' && cp -a run/. disk && rm -r run || exit 99; "$@"; status=$?; cp -a disk run; exit $status'
    )
    job = command(disk, small_data, "--checkpoint-every", 1, "--keep", 1, ranks=2)
    (tmp_path / "run" / "final.safetensors").unlink()
    result = run("unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path, *job, timeout=180)
    if result.returncode == 99 or result.stderr.startswith("unshare:"):
        assert not os.environ.get("CI"), result.stderr
        pytest.skip("mounting a tmpfs needs privileges")
    assert result.returncode == 1, result.stderr
    assert f"the checkpoint of step 3 was NOT saved: cannot write {disk}/checkpoints/" in result.stderr
    assert "3 saves in a row have failed" in result.stderr
    assert "No space left on device; that of step 2 is whole" in result.stderr
    assert "checkpoints/step-2\n" in train(tmp_path / "run", small_data, "--max-steps", 3, ranks=2)
