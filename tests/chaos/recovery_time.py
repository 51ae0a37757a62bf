"""Measures the time from SIGKILL of a rank to the next completed step, with and without --standby.

    PYTHONPATH=tests .venv/bin/python -m chaos.recovery_time

It runs the Fashion-MNIST example as it is, on 2 ranks of this host.
"""

import os
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from chaos.run_folder import RunFolder
from examples.fashion import EXAMPLE
from harness import MUSTER, wait_until

KILLS = 10
# Enough for standbys to have loaded their data.
STEPS_BETWEEN = 55


def ranks_below(pid: int) -> list[int]:
    """Standbys come last, being younger."""
    if Path(f"/proc/{pid}/exe").readlink() == EXAMPLE:
        return [pid]
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [rank for child in children for rank in ranks_below(int(child))]


def time_to_recover(launcher: int, folder: RunFolder, victim: int) -> float:
    goal = folder.steps_logged() + STEPS_BETWEEN
    wait_until(lambda: folder.steps_logged() >= goal, "some training", timeout=120)
    metrics = folder.path / "metrics.jsonl"
    rank = ranks_below(launcher)[victim]
    # Each attempt makes that file anew, with the steps up to its checkpoint.
    with metrics.open() as old:
        start = time.monotonic()
        os.kill(rank, signal.SIGKILL)
        wait_until(lambda: not os.path.samestat(os.fstat(old.fileno()), metrics.stat()), "the next attempt")
    resumed = folder.newest_checkpoint()
    wait_until(lambda: folder.steps_logged() > resumed, "its first step")
    return time.monotonic() - start


def measure(*flags: str) -> list[float]:
    with tempfile.TemporaryDirectory() as output:
        launcher = [MUSTER, "-np", 2, "--max-restarts", KILLS, *flags]
        example = [EXAMPLE, "--output", output, "--epochs", 10, "--checkpoint-every", 25]
        with subprocess.Popen([str(word) for word in launcher + example], stderr=subprocess.DEVNULL) as job:
            try:
                return [time_to_recover(job.pid, RunFolder(Path(output)), kill % 2) for kill in range(KILLS)]
            finally:
                job.terminate()


def main() -> None:
    print(f"load before: {os.getloadavg()[0]:.2f}")
    for name, flags in [("without --standby", []), ("with --standby", ["--standby"])]:
        times = measure(*flags)
        print(f"{name}: median {statistics.median(times):.2f} s, from {min(times):.2f} to {max(times):.2f}")


if __name__ == "__main__":
    main()
