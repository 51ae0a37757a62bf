"""Bad input gets one line that names the cause, a status of its own, and no restart."""

import gzip
import shutil

import numpy as np
import pytest

from examples.fashion import EXAMPLE, command, idx_bytes, outcome, train
from harness import MUSTER, run

IMAGES = "train-images-idx3-ubyte.gz"
LABELS = "train-labels-idx1-ubyte.gz"
BAD_INPUT = 64


def refusal(*words):
    result = run(*words)
    assert (result.returncode, result.stdout) == (BAD_INPUT, "")
    (line,) = result.stderr.splitlines()
    return line


def flip_a_byte(raw):
    return raw[:2000] + bytes([raw[2000] ^ 0xFF]) + raw[2001:]


@pytest.fixture
def data(small_data, tmp_path):
    return shutil.copytree(small_data, tmp_path / "data")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (IMAGES, lambda raw: b"", "is empty"),
        (IMAGES, lambda raw: raw[: len(raw) // 2], "is truncated"),
        (IMAGES, lambda raw: raw[:-4], "is truncated"),
        (IMAGES, flip_a_byte, "is damaged"),
        (IMAGES, lambda raw: gzip.decompress(raw)[:-1], "is truncated: it has 50959 of its 50960 bytes"),
        (IMAGES, lambda raw: gzip.decompress(raw)[:9], "ends inside its header"),
        (IMAGES, lambda raw: gzip.decompress(raw) + b"x", "longer than its header says"),
        (IMAGES, lambda raw: b"<html>404 Not Found</html>", "is not an IDX file"),
        (IMAGES, lambda raw: b"\0\0\x08\x03" + b"\xff" * 12, "impossibly large"),
        (IMAGES, lambda raw: b"\0\0\x08\x03" + b"\x00\x10\x00\x00" * 3, "is truncated: it has 0 of"),
        (IMAGES, lambda raw: idx_bytes(np.zeros(65)), "not that of 28x28 images"),
        (IMAGES, lambda raw: idx_bytes(np.zeros((65, 32, 32))), "[65, 32, 32]"),
        (LABELS, lambda raw: idx_bytes(np.zeros(64)), "not a label for each of 65 images"),
        (LABELS, lambda raw: idx_bytes(np.full(65, 10)), "has the label 10"),
    ],
)
def test_a_bad_data_file(tmp_path, data, name, change, cause):
    (data / name).write_bytes(change((data / name).read_bytes()))
    line = refusal(*command(tmp_path / "out", data, ranks=None))
    assert line.startswith(f"fashion_mnist: {data / name} ")
    assert cause in line
    assert not (tmp_path / "out").exists()


def test_missing_data(tmp_path, data):
    assert "there is no data folder" in refusal(*command(tmp_path, tmp_path / "nowhere", ranks=None))
    (data / LABELS).unlink()
    assert "train-labels-idx1-ubyte is missing" in refusal(*command(tmp_path, data, ranks=None))


def test_files_read_the_same_unpacked_renamed_or_misnamed(tmp_path, data):
    train(tmp_path / "packed", data, "--max-steps", 2, ranks=None)
    for path, name in [(data / IMAGES, "train-images.idx3-ubyte"), (data / LABELS, LABELS)]:
        raw = gzip.decompress(path.read_bytes())
        path.unlink()
        (data / name).write_bytes(raw)
    train(tmp_path / "unpacked", data, "--max-steps", 2, ranks=None)
    assert outcome(tmp_path / "unpacked") == outcome(tmp_path / "packed")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--epoch", "2"], "unknown argument '--epoch'"),
        (["stray"], "unknown argument 'stray'"),
        (["--epochs"], "epochs"),
        (["--epochs", "0"], "--epochs takes a whole number from 1 up, not '0'"),
        (["--max-steps", "1.5"], "--max-steps takes"),
        (["--global-batch", "-4"], "--global-batch takes"),
        (["--seed", "99999999999999999999"], "--seed takes"),
        (["--lr", "0,05"], "--lr takes a number from 0 up, not '0,05'"),
        (["--lr", "nan"], "--lr takes"),
        (["--backend", "mpx"], "no back end 'mpx'; choose auto, nccl, gloo, mpi or shm"),
        (["--output", ""], "--output takes"),
        (["--output", EXAMPLE], "exists and is not a folder"),
        (["--output", EXAMPLE / "x"], "Not a directory"),
        (["--output", "/proc/x"], "cannot create the folder /proc/x"),
    ],
)
def test_a_bad_flag(tmp_path, small_data, flags, cause):
    assert cause in refusal(*command(tmp_path, small_data, *flags, ranks=None))


def test_three_ranks_say_it_once_and_are_not_restarted(tmp_path):
    result = run(*command(tmp_path, tmp_path / "nowhere", restarts=2))
    assert result.returncode == BAD_INPUT
    assert result.stderr.count("there is no data folder") == 1
    assert "restarting" not in result.stderr


def test_bad_input_on_one_rank_alone_is_reported_too(tmp_path, small_data):
    script = '[ "$RANK" = 0 ] || set -- "$@" --data /nowhere; exec "$@"'
    result = run(MUSTER, "-np", 2, "sh", "-c", script, "sh", *command(tmp_path, small_data, ranks=None))
    assert result.returncode == BAD_INPUT
    assert "fashion_mnist (rank 1): there is no data folder /nowhere" in result.stderr


@pytest.mark.parametrize(
    ("flag", "cause"), [("--seed", "seed was 1"), ("--global-batch", "global_batch was 16")]
)
def test_a_change_that_would_spoil_a_run_is_refused_and_loses_nothing(tmp_path, small_data, flag, cause):
    train(tmp_path, small_data, "--max-steps", 2, ranks=None)
    before = outcome(tmp_path)
    result = run(*command(tmp_path, small_data, flag, 8, ranks=None))
    assert result.returncode == BAD_INPUT
    assert f"{cause} and is now 8" in result.stderr
    assert outcome(tmp_path) == before
