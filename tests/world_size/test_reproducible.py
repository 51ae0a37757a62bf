"""With fixed shards, any number of ranks gives the same bytes. Two would hide faults of order: a+b is b+a."""

import shutil
import signal

import pytest
from safetensors.numpy import load_file

from examples import fashion
from harness import run
from trainer import jobs as muster_train
from world_size.probe import WEIGHTS, assert_alike_to_rounding, attempt, batches, metrics, refusal, train

JOBS = ["plain", "odd", "pieces", "fp16", "bf16", "smooth", "per_rank"]
SHARDS = 5


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    log = train(folder, JOBS, 1, SHARDS)
    assert "1 thread a rank, seed 3, reproducible in 5 shards (batch norm is local to each)" in log
    return folder


def assert_same_bytes(folder, reference, jobs):
    for job in jobs:
        assert batches(folder / job) == batches(reference / job), job
        assert metrics(folder / job) == metrics(reference / job), job
        for file in WEIGHTS:
            assert (folder / job / file).read_bytes() == (reference / job / file).read_bytes(), job


def test_three_ranks_give_the_bytes_of_one(tmp_path, alone):
    train(tmp_path, JOBS, 3, SHARDS)
    assert_same_bytes(tmp_path, alone, JOBS)


def test_so_does_any_mix_of_ranks_and_back_ends(tmp_path, alone):
    jobs = ["plain", "odd", "pieces", "fp16", "per_rank"]
    for ranks, backend, step in [(2, "gloo", 1), (5, "shm", 3), (1, "auto", 0)]:
        log = train(tmp_path, jobs, ranks, SHARDS, backend, suspend_at=step)
        assert "bit for bit" not in log
    assert_same_bytes(tmp_path, alone, jobs)


def test_the_jobs_meet_what_they_are_there_for(alone):
    assert any("train/skipped_steps" in line for line in metrics(alone / "plain"))
    scales = [line["train/loss_scale"] for line in metrics(alone / "fp16")]
    assert scales[0] > scales[-2] == scales[-1], "steps overflow, and then fit"
    assert any(batch.weight == 0 for batch in batches(alone / "pieces"))
    for job in JOBS:
        weights = load_file(alone / job / "final.safetensors")
        assert (weights["never"] == 1).all(), "weight decay has reached a parameter without a gradient"
        assert weights["rare"] != 0
        assert metrics(alone / job)[-1]["val/mean"] < 1.4, "no better than a guess"


def test_each_shard_has_its_own_stream_and_buffers_follow_one(alone):
    draws = [batch.draw for batch in batches(alone / "pieces")]
    assert len(set(draws)) == len(draws)
    assert load_file(alone / "bf16" / "final.safetensors")["norm.num_batches_tracked"] == 20


def test_the_shards_add_up_to_the_global_batch(tmp_path, alone):
    train(tmp_path, ["smooth"], 1)
    assert_alike_to_rounding(alone / "smooth", tmp_path / "smooth")


def test_the_example_killed_and_resumed_on_other_ranks(tmp_path):
    fashion.write_subset(tmp_path, train=65, test=20)
    flags = [tmp_path, "--reproducible", 4, "--checkpoint-every", 1]
    fashion.train(tmp_path / "unbroken", *flags, ranks=0)
    killed = run(*fashion.command(tmp_path / "broken", *flags, "--crash-at", 8, ranks=3), timeout=180)
    assert killed.returncode == 128 + signal.SIGKILL
    assert "resumed from" in fashion.train(tmp_path / "broken", *flags, ranks=0)
    assert fashion.outcome(tmp_path / "broken") == fashion.outcome(tmp_path / "unbroken")


def test_muster_train_has_the_mode(tmp_path):
    fashion.write_subset(tmp_path, train=40, test=10)
    settings = [f"data.folder={tmp_path}", "data.hold_out=10", "batch.global=16", "train.epochs=1"]
    for ranks in (0, 2):
        output = tmp_path / str(ranks)
        muster_train.train(muster_train.FASHION, output, *settings, "world.reproducible=4", ranks=ranks)
    assert fashion.outcome(tmp_path / "2") == fashion.outcome(tmp_path / "0")


def test_other_micro_batches_get_a_warning(tmp_path, alone):
    shutil.copytree(alone / "pieces", tmp_path / "larger_pieces")
    log = train(tmp_path, ["larger_pieces"], 1, SHARDS)
    assert "max_micro_batch was 2 and is now 3; the new value holds, so the run will not match" in log


def test_misuses_are_refused(tmp_path):
    """Also with a rank for each shard, or a job would learn of them only when it loses a host."""
    said = dict(line.split(": ", 1) for line in attempt(tmp_path, ["misuses"], 1, 1).stdout.splitlines())
    for misuse in ("own loop", "by hand", "horovod"):
        assert "only a model's own trainer" in said[misuse]
    for misuse in ("vector", "vector within a loop", "join", "joined loader"):
        assert "must be a DataLoader" in said[misuse]
    assert "cannot compress gradients" in said["compression"]
    assert "needs broadcast_buffers" in said["buffers"]


@pytest.mark.parametrize(
    ("ranks", "shards", "message"),
    [
        (1, -1, "reproducible takes 1 to 65536 shards, or 0 for none, not -1"),
        (1, 2**31 - 1, "not 2147483647"),
        (2, 1, "reproducible is 1, which leaves no shard for 1 of the 2 ranks"),
        (1, 0, "reproducible was 5 and is now not set"),
    ],
)
def test_a_wrong_number_of_shards_is_refused(alone, ranks, shards, message):
    assert message in refusal(alone, ["plain"], ranks, shards)
