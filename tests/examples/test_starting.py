"""--fresh and --resume-from act once in a job, and no job starts from step 0 by mistake."""

import shutil

import pytest

from examples.fashion import command, outcome, train
from harness import MUSTER, run

# The save of step 6 begins only when that of step 5 is on disk.
CRASH = ["--checkpoint-every", 1, "--crash-at", 7]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished(small_data, tmp_path_factory):
    output = tmp_path_factory.mktemp("finished")
    train(output, small_data, "--checkpoint-every", 4, ranks=2)
    return output


def test_fresh_keeps_the_earlier_run_and_a_restart_goes_on(tmp_path, small_data, finished):
    output = shutil.copytree(finished, tmp_path / "run")
    log = train(output, small_data, "--fresh", *CRASH, ranks=2, restarts=1)
    assert log.count("starting anew") == log.count("resumed from") == 1
    assert outcome(output) == outcome(output / "previous-1") == outcome(finished)
    assert contents(output / "previous-1" / "checkpoints" / "step-4") == contents(
        finished / "checkpoints" / "step-4"
    )


def test_another_runs_checkpoint_is_only_read_and_a_restart_takes_the_jobs_own(
    tmp_path, small_data, finished
):
    before = contents(finished)
    source = finished / "checkpoints" / "step-4"
    log = train(tmp_path, small_data, "--resume-from", source, *CRASH, ranks=2, restarts=1)
    assert log.count(f"resumed from {source}") == log.count(f"resumed from {tmp_path}/") == 1
    assert outcome(tmp_path)[0] == outcome(finished)[0]
    assert contents(finished) == before


def test_going_back_to_an_older_checkpoint_keeps_what_came_after_it(tmp_path, small_data, finished):
    output = shutil.copytree(finished, tmp_path / "run")
    flags = ["--resume-from", output / "checkpoints" / "step-4", "--max-steps", 5]
    assert run(*command(output, small_data, *flags, "--seed", 2, ranks=2)).returncode == 64
    assert not (output / "previous-1").exists()
    train(output, small_data, *flags, ranks=2)
    assert {path.name for path in (output / "checkpoints").glob("step-*")} == {"step-4", "step-5"}
    assert outcome(output / "previous-1") == outcome(finished)
    assert (output / "previous-1" / "checkpoints" / "step-10").exists()


@pytest.mark.parametrize(
    ("between_attempts", "status", "message"),
    [
        ("rm -r $0/checkpoints", 64, "but rank 0 now finds no checkpoint"),
        ("truncate -s 9 $(ls -d $0/checkpoints/step-* | tail -1)/model.safetensors", 0, "moved it to"),
    ],
    ids=["gone", "damaged"],
)
def test_a_checkpoint_that_the_launcher_knows_of(tmp_path, small_data, between_attempts, status, message):
    script = f'[ $MUSTER_RESTART_COUNT$RANK != 10 ] || {between_attempts}; exec "$@"'
    job = command(tmp_path, small_data, *CRASH, ranks=0)
    result = run(MUSTER, "-np", 2, "--max-restarts", 3, "sh", "-c", script, tmp_path, *job)
    assert result.returncode == status, result.stderr
    assert message in result.stderr
