"""What real TensorBoard servers show of a run, with the Rust loader and with the Python one."""

import contextlib
import io
import re
import resource
import signal
import sys
import urllib.error

import numpy as np
import pytest
from PIL import Image

from harness import run as run_program
from harness import wait_until
from loggers.runs import command, crash, environment, fetch, server, train

LOADERS = {"rust": "true", "python": "false"}


class Board:
    def __init__(self, url):
        self.url = url

    def get(self, route, body=None, **query):
        return fetch(f"{self.url}data/{route}", body, **query)

    def series(self, plugin, run, tag):
        try:
            return self.get(f"plugin/{plugin}/{plugin}", run=run, tag=tag)
        except urllib.error.HTTPError as error:
            assert error.code in (400, 404)  # noqa: PT017 - it has not been loaded yet
            return []

    def curve(self, run, tag):
        return [(step, value) for _, step, value in self.series("scalars", run, tag)]

    def await_curve(self, run, tag, expected):
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self.curve(run, tag) == expected, tag)
        assert self.curve(run, tag) == expected

    def images(self, run, tag):
        found = wait_until(lambda: self.series("images", run, tag), tag)
        files = {
            each["step"]: fetch(f"{self.url}data/plugin/images/individualImage?{each['query']}&")
            for each in found
        }
        assert len(files) == len(found)
        return {step: np.asarray(Image.open(io.BytesIO(file))) for step, file in files.items()}

    def histograms(self, run, tag):
        return [(step, np.array(buckets)) for _, step, buckets in self.series("histograms", run, tag)]

    def session(self, run):
        request = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 100}
        groups = self.get("plugin/hparams/session_groups", request)["sessionGroups"]
        (group,) = (each for each in groups if each["sessions"][0]["name"] == run)
        return group["hparams"], {each["name"]["tag"]: each["value"] for each in group["metricValues"]}


@pytest.fixture(scope="module")
def logdir(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def boards(logdir, tmp_path_factory):
    """Both loaders watch `logdir` while the tests write to it."""
    folder = tmp_path_factory.mktemp("boards")
    with contextlib.ExitStack() as stack:
        logs = []
        for name, fast in LOADERS.items():
            words = [sys.executable, "-m", "tensorboard.main", "--logdir", logdir, "--load_fast", fast]
            words += ["--host", "127.0.0.1", "--port", 0, "--reload_interval", 1]
            logs.append(
                stack.enter_context(server(words, folder / name, env=environment(TMPDIR=str(folder))))
            )
        yield [
            Board(wait_until(lambda log=log: re.search(r" at (http://\S+) ", log()), "TensorBoard", 120)[1])
            for log in logs
        ]


def line(first, last, offset=0):
    return [(step, step + offset) for step in range(first, last + 1)]


@pytest.fixture(scope="module")
def whole(logdir, boards):
    """The name of a run on two ranks, once both boards have loaded it."""
    train(logdir / "whole", "tensorboard", "odd", ranks=2)
    for board in boards:
        board.await_curve("whole", "final", [(20, 0)])
    return "whole"


def test_scalars_are_those_of_rank_0(boards, whole):
    for board in boards:
        for tag in ("value", "top@5", "größe: 1", "bad \ufffd byte"):
            assert board.curve(whole, tag) == line(1, 20)
        assert board.curve(whole, "nan")[0] == (1, "NaN")
        assert board.curve(whole, "inf")[0] == (1, "-Infinity")
        assert len(board.curve(whole, "train/loss")) == 20
        assert board.curve(whole, "train/lr")[-1] == (20, pytest.approx(0.1))


def test_histograms_count_every_finite_value(boards, whole):
    for board in boards:
        for tag, size in {"weights/weight": 1000, "gradients/weight": 1000, "gradients/bias": 25}.items():
            found = board.histograms(whole, tag)
            assert [(step, buckets[:, 2].sum()) for step, buckets in found] == [
                (s, size) for s in (5, 10, 15, 20)
            ]
            assert all(buckets[0, 0] < 0 < buckets[-1, 1] for _, buckets in found)

        def buckets(tag, board=board):
            ((_, only),) = board.histograms(whole, tag)
            assert board.get("plugin/distributions/distributions", run=whole, tag=tag)
            return only

        counts, edges = np.histogram(np.arange(300), bins=30)
        assert np.allclose(buckets("ramp"), np.column_stack([edges[:-1], edges[1:], counts]))
        assert buckets("constant").tolist() == [[2.5, 2.5, 5]]
        assert buckets("partly finite")[:, 2].tolist() == [1, *[0] * 28, 1]
        assert buckets("sparse")[:, 2].tolist() == [6, *[0] * 28, 3]
        assert not {"empty", "not finite"} & set(board.get("plugin/histograms/tags")[whole])


def test_a_name_that_comes_twice_in_each_step_costs_no_more_files(logdir, boards, whole):
    for board in boards:
        counts = [(step, buckets[:, 2].sum()) for step, buckets in board.histograms(whole, "twice")]
        assert counts == [(step, 2) for step in range(20)] + [(20, 1)]
    assert len(list((logdir / whole).glob("events.*"))) == 3  # "gray" is replaced after the run


def test_images_keep_their_pixels(boards, whole):
    ramp = np.arange(24)
    tiles = [*ramp.reshape(3, 4, 1, 2).transpose(0, 2, 3, 1), np.zeros((1, 2, 4))]
    expected = {
        "gray": ramp.reshape(4, 6),
        "colour": ramp.reshape(3, 2, 4).transpose(1, 2, 0),
        "grid": np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])]),
        "floats": [[0, 0, 51, 255, 255, 0]],
    }
    for board in boards:
        for tag, pixels in expected.items():
            wait_until(lambda b=board, t=tag, p=pixels: np.array_equal(b.images(whole, t).get(20), p), tag)
        assert list(board.images(whole, "first")) == [0]
        assert {step: image.shape for step, image in board.images(whole, "filters").items()} == {
            10: (25, 40),
            20: (25, 40),
        }


def test_hyperparameters_stand_beside_the_metrics(boards, whole):
    for board in boards:
        settings, metrics = board.session(whole)
        assert settings == {
            "lr": 0.1,
            "lr@start": 0,
            "batch": 512,
            "nesterov": True,
            "model": 'résnet "18"',
            "clip": "inf",
            "seed": str(2**63 - 1),
        }
        assert metrics["value"] == 20


def test_a_resumed_run_has_each_step_once(logdir, boards, tmp_path):
    """As a board sees it that has watched all along, and as one that comes afterwards."""
    folder = logdir / "watched"
    words = ["tensorboard", "every=10"]
    crash(folder, *words, "crash_at=8", "offset=500")
    for board in boards:
        board.await_curve("watched", "value", line(1, 7, 500))

    def fill_the_disk():  # in the middle of a record, a few steps after the checkpoint
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (25_000, 25_000))

    full = run_program(*command(folder, [*words, "more_metrics=100"]), preexec_fn=fill_the_disk)
    assert full.returncode == 1
    assert f"cannot write {max(folder.glob('events.*'))}: File too large" in full.stderr
    for board in boards:
        wait_until(
            lambda board=board: board.curve("watched", "value")[:12] == line(1, 12), "the second attempt"
        )

    train(folder, *words, "offset=100")
    train(folder, *words, "offset=200", "batch=64")  # it has no step left, and records "final" again
    (tmp_path / "copy").mkdir()
    for file in folder.glob("events.*"):
        (tmp_path / "copy" / file.name).write_bytes(file.read_bytes())
    (tmp_path / "copy").rename(logdir / "afterwards")

    for board in boards:
        for run in ("watched", "afterwards"):
            board.await_curve(run, "final", [(20, 200)])
            assert board.curve(run, "value") == line(1, 10) + line(11, 20, 100)
            assert [step for step, _ in board.histograms(run, "weights/bias")] == [5, 10, 15, 20]
            assert list(board.images(run, "filters")) == [10, 20]
        assert board.session("afterwards")[0]["batch"] == 64


def test_a_run_from_step_0_replaces_only_its_own_files(tmp_path):
    foreign = tmp_path / "events.out.tfevents.1700000000.host.1.0"
    foreign.write_text("another program's")
    (tmp_path / "events.out.tfevents.000001.muster").write_text("an earlier run's")
    train(tmp_path, "tensorboard", "steps=1")
    filled = {file.name.split(".")[3] for file in tmp_path.iterdir() if file.stat().st_size}
    assert filled == {"000000", "000002", "1700000000"}
    assert foreign.read_text() == "another program's"


def test_wrong_calls_are_refused(tmp_path):
    log = train(tmp_path, "tensorboard", "channels_last", status=64)
    assert "the image 'photo' has the shape [32, 32, 3], but must be [H, W], [C, H, W]" in log
    assert "attach a TensorBoard to an engine" in train(tmp_path, "engine_gone", status=64)
