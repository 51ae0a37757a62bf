"""The language model, made tiny, on three ranks."""

import gzip
import math
import os
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from safetensors.torch import load_file

from examples.fashion import metrics, outcome
from harness import BUILD, MUSTER, run, wait_until

EXAMPLE = BUILD / "bin" / "language_model"
TEXT = "".join(
    f"{n} green bottles hanging on the wall — and {n - 1} if one should fall\n" for n in range(60, 0, -1)
)
TINY = ["--context", 16, "--layers", 1, "--heads", 2, "--global-batch", 5, "--lr", 0.01, "--steps", 100]
BAD_INPUT = 64


def command(output, text, *flags, ranks=3, restarts=0):
    launcher = [MUSTER, "-np", ranks, "--max-restarts", restarts] if ranks else []
    return [str(word) for word in [*launcher, EXAMPLE, "--output", output, "--text", text, *TINY, *flags]]


def train(*arguments, **options):
    result = run(*command(*arguments, **options), timeout=180)
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "song.txt"
    path.write_text(TEXT, encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def unbroken(text, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken")
    train(output, text)
    return output


def test_the_loss_falls_from_a_blind_guess_to_far_below_that_of_byte_counts(unbroken):
    losses = [line["train/loss"] for line in metrics(unbroken)]
    raw = TEXT.encode()
    entropy = -sum(count * math.log(count / len(raw)) for count in Counter(raw).values()) / len(raw)
    assert losses[0] == pytest.approx(math.log(256), abs=0.1)
    assert max(losses[-10:]) < entropy / 2


def last_rank_below(pid):
    if b"RANK=2" in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
        return pid
    children = [
        word for path in Path(f"/proc/{pid}/task").glob("*/children") for word in path.read_text().split()
    ]
    return next(filter(None, (last_rank_below(int(child)) for child in children)), None)


def test_after_a_kill_it_ends_with_the_same_bytes(tmp_path, text, unbroken):
    words = command(tmp_path, text, "--checkpoint-every", 1, restarts=1)
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as job:
        try:
            wait_until(lambda: any(tmp_path.glob("checkpoints/step-*")), "a checkpoint", timeout=120)
            os.kill(last_rank_below(job.pid), signal.SIGKILL)
            log = job.communicate(timeout=180)[1]
        finally:
            job.kill()
    assert job.returncode == 0, log
    assert "; restarting (1 of 1)" in log
    assert "resumed from" in log
    assert "nothing to do" not in log
    assert outcome(tmp_path) == outcome(unbroken)
    optimizer = "checkpoints/step-100/optimizer.safetensors"
    assert (tmp_path / optimizer).read_bytes() == (unbroken / optimizer).read_bytes()


def test_the_sharded_state_is_saved_whole_and_fits_another_number_of_ranks(tmp_path, text, unbroken):
    output = shutil.copytree(unbroken, tmp_path / "run")
    assert "world size was 3 and is now 2" in train(output, text, "--steps", 102, ranks=2)
    state = load_file(output / "checkpoints/step-102/optimizer.safetensors")
    for name, weight in load_file(output / "final.safetensors").items():
        assert state[f"state.{name}.exp_avg"].shape == weight.shape
        assert state[f"state.{name}.step"] == 102


def test_a_text_reads_the_same_however_it_was_saved(tmp_path):
    def outcome_with(name, raw):
        (tmp_path / f"{name}.txt").write_bytes(raw)
        train(tmp_path / name, tmp_path / f"{name}.txt", "--steps", 2, ranks=None)
        return outcome(tmp_path / name)

    clean = outcome_with("clean", TEXT.encode())
    assert outcome_with("notepad", TEXT.replace("\n", "\r\n").encode("utf-8-sig")) == clean
    assert outcome_with("wide", TEXT.replace("\n", "\r").encode("utf-16")) == clean


def refusal(*words):
    result = run(*words)
    assert (result.returncode, result.stdout) == (BAD_INPUT, "")
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "has 0 bytes of text, but a context of 16 needs one more"),
        (b"x" * 16, "has 16 bytes of text"),
        (gzip.compress(TEXT.encode()), "is not text"),
        (TEXT.encode("utf-16")[:101], "is broken UTF-16 at byte 100"),
    ],
    ids=["empty", "short", "packed", "cut"],
)
def test_a_bad_text(tmp_path, raw, cause):
    (tmp_path / "bad").write_bytes(raw)
    assert f"{tmp_path / 'bad'} {cause}" in refusal(*command(tmp_path / "out", tmp_path / "bad", ranks=None))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--text", "nowhere.txt"], "cannot read nowhere.txt: No such file"),
        (["--text", "."], ". is not a regular file"),
        (["--precision", "half"], "--precision takes bf16, fp16 or fp32, not 'half'"),
        (["--accumulation", 0], "--accumulation takes a whole number from 1 up, not '0'"),
    ],
)
def test_a_bad_flag(tmp_path, text, flags, cause):
    assert cause in refusal(*command(tmp_path, text, *flags, ranks=None))


def test_no_text():
    assert "--text is missing" in refusal(EXAMPLE)
