"""Training on four times as much data as the kernel lets the process allocate."""

import gzip
import os
import shutil
import struct

import numpy as np
import pytest
from PIL import Image

from harness import BUILD, run

PROBE = BUILD / "tests" / "bin" / "data_probe"
LIMIT = 192 << 20
SAMPLE_BYTES = 1 << 18
SAMPLES = 4 * LIMIT // SAMPLE_BYTES


def make_idx(folder):
    """A gzip file may consist of many members, which spares compressing all of it."""
    header = gzip.compress(struct.pack(">4B3I", 0, 0, 8, 3, SAMPLES, 512, 512))
    pair = gzip.compress(bytes(SAMPLE_BYTES) + b"\1" * SAMPLE_BYTES)
    (folder / "images.gz").write_bytes(header + pair * (SAMPLES // 2))
    (folder / "labels").write_bytes(struct.pack(">4BI", 0, 0, 8, 1, SAMPLES) + b"\0\1" * (SAMPLES // 2))


def make_images(folder):
    for label in (0, 1):
        first = folder / str(label) / "0.bmp"
        first.parent.mkdir()
        Image.new("RGB", (342, 256), (label,) * 3).save(first)
        assert first.stat().st_size >= SAMPLE_BYTES
        for number in range(1, SAMPLES // 2):
            first.with_stem(str(number)).hardlink_to(first)


def make_tokens(folder):
    """Every other window starts with ones, and the rest of the file is a hole."""
    with (folder / "tokens").open("wb") as file:
        file.truncate(SAMPLES * SAMPLE_BYTES + 4)
        for window in range(0, SAMPLES, 2):
            file.seek(window * SAMPLE_BYTES)
            file.write(np.ones(2, "<u4").tobytes())


MAKERS = {"idx": make_idx, "images": make_images, "tokens": make_tokens}


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def limited(manner, reader, folder):
    MAKERS[reader](folder)
    # Each thread's stack counts against the limit.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TMPDIR": str(folder)}
    return run("prlimit", f"--data={LIMIT}", PROBE, manner, reader, folder, env=environment, timeout=180)


@pytest.mark.parametrize("reader", MAKERS)
def test_an_epoch_fits(folder, reader):
    result = limited("stream", reader, folder)
    assert result.returncode == 0, result.stderr
    samples, loss = result.stdout.split()
    assert int(samples) == SAMPLES
    assert float(loss) < 0.05
    assert not list(folder.glob("muster-data-*"))


def test_the_limit_stops_a_program_that_keeps_the_samples(folder):
    result = limited("hoard", "tokens", folder)
    assert result.returncode == 1
    assert "can't allocate memory" in result.stderr or "bad_alloc" in result.stderr


def test_a_large_file_is_unpacked_to_a_folder_and_not_to_shared_memory(folder):
    """The limit would not count the latter."""
    make_idx(folder)
    result = run(PROBE, "stream", "idx", folder, env=os.environ | {"TMPDIR": str(folder / "none")})
    assert result.returncode == 64
    assert f"cannot unpack or convert {folder / 'images.gz'} in {folder / 'none'}" in result.stderr
