"""The progress bar, on a real terminal and without one."""

import contextlib
import os
import re
import select
import subprocess
import termios

import pytest

from examples.fashion import DATA, command, train


def on_a_terminal(words, columns):
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, columns))
    words = [str(word) for word in words]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        words, stdin=subprocess.DEVNULL, stdout=terminal, stderr=terminal, env=environment
    ) as job:
        os.close(terminal)
        shown = b""
        try:
            with contextlib.suppress(OSError):  # how a terminal ends
                while select.select([screen], [], [], 120)[0]:
                    shown += os.read(screen, 1 << 16)
            assert job.wait(timeout=10) == 0, shown
        finally:
            job.kill()
            os.close(screen)
    return shown.decode()


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_terminal_gets_a_bar_that_fits_it(tmp_path, ranks):
    words = command(tmp_path, DATA, "--global-batch", 256, "--max-steps", 12, ranks=ranks)
    shown = on_a_terminal(words, columns=90)
    bars = re.findall(r"\r(epoch 1  step \d+/12 \[#*\.*\]  train/loss .*?)\x1b\[K", shown)
    assert bars, shown
    assert all(len(bar) < 90 for bar in bars)
    assert re.search(r"\rtest  step \d+/79 \[#*\.*\]", shown), shown
    last_lines = r"epoch 1  step 12/12  test/accuracy .*\r\n(muster: .* was spent training\r\n)?$"
    assert re.search(r"\r\x1b\[K\[[\d:]+\] " + last_lines, shown), shown


def test_a_pipe_gets_plain_lines_from_rank_0_alone(tmp_path, small_data):
    log = train(tmp_path, small_data)
    assert "\x1b" not in log
    assert log.count("3 ranks on cpu over shm") == 1
    assert re.findall(r"\] (epoch \d  step \d+/10)  test/accuracy", log) == [
        "epoch 1  step 5/10",
        "epoch 2  step 10/10",
    ]


def test_a_run_that_diverges_says_so_once(tmp_path, small_data):
    assert train(tmp_path, small_data, "--lr", 1e30, ranks=None).count("warning: the loss is") == 1
