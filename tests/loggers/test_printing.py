"""What an emulated terminal shows when a program prints while it has a progress bar."""

import contextlib
import os
import re
import select
import subprocess
import termios

import pyte
import pytest

from harness import MUSTER, wait_until
from loggers.runs import PROGRAM, environment

ROWS, COLUMNS = 100, 120


class Terminal:
    def __init__(self):
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self.emulation = pyte.ByteStream(self.screen)
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.slave, (ROWS, COLUMNS))

    def close(self):
        os.close(self.master)
        os.close(self.slave)

    def rows(self):
        """Without the times of the log."""
        while select.select([self.master], [], [], 0)[0]:
            self.emulation.feed(os.read(self.master, 1 << 16))
        text = "\n".join(row.rstrip() for row in self.screen.display).rstrip()
        return re.sub(r"\[\d\d:\d\d:\d\d\] ", "", text).splitlines()

    def await_rows(self, printed, bar):
        """All of `printed` in some order below the log's first line, and then the bar."""

        def shown():
            rows = self.rows()[1:]
            return sorted(rows[:-1]), "".join(rows[-1:])

        with contextlib.suppress(AssertionError):
            wait_until(lambda: (now := shown())[0] == sorted(printed) and re.fullmatch(bar, now[1]), bar)
        assert shown()[0] == sorted(printed)
        assert re.fullmatch(bar, shown()[1])


@pytest.mark.parametrize(
    ("launcher", "ranks", "label"),
    [([], 1, ""), ([MUSTER, "-np", "3"], 3, ""), ([MUSTER, "-np", "2", "-prepend-rank"], 2, "[{}] ")],
    ids=["alone", "launched", "labelled"],
)
def test_lines_stay_whole_with_one_bar_below_them(tmp_path, launcher, ranks, label):
    def by_all(text):
        return [label.format(rank) + text.format(rank) for rank in range(ranks)]

    ways = ("cout", "cerr", "clog", "printf", "fprintf")
    printed = [row for way in ways for n in range(3) for row in by_all(f"{way} {{}} {n}")]
    printed += [label.format(0) + f"log {n}" for n in range(3)] + by_all("begun {} and ended on 1")
    with (
        contextlib.closing(Terminal()) as terminal,
        subprocess.Popen(
            [*launcher, PROGRAM, tmp_path, "print"],
            stdin=subprocess.DEVNULL,
            stdout=terminal.slave,
            stderr=terminal.slave,
            env=environment(TERM="xterm"),
        ) as job,
    ):

        def go_on():
            wait_until((tmp_path / "waiting").exists, "the program to wait")
            (tmp_path / "waiting").unlink()

        try:
            terminal.await_rows(printed, re.escape((label.format(0) + "[between").ljust(COLUMNS - 1, "#")))
            go_on()
            # A line that does not end cannot keep the bar away.
            terminal.await_rows([*printed, by_all("never ended {}")[0]], r".*\[frame \d+\]")
            go_on()
            assert job.wait(timeout=30) == 0
        finally:
            job.kill()
        assert sorted(terminal.rows()[1:]) == sorted(printed + by_all("never ended {}"))
    assert (tmp_path / "stdout").read_text() == "to a file\n"


def test_a_program_may_redirect_and_close_stderr_under_a_bar(tmp_path):
    with contextlib.closing(Terminal()) as terminal:
        subprocess.run(
            [PROGRAM, tmp_path, "redirect"],
            stdout=terminal.slave,
            stderr=terminal.slave,
            env=environment(TERM="xterm"),
            timeout=60,
            check=True,
        )
        assert terminal.rows()[1:] == ["[first] closed"]
    assert re.fullmatch(rb"\r\x1b\[K\[[\d:]+\] logged\nprinted\n", (tmp_path / "stderr").read_bytes())
