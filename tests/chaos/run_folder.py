"""A run folder, watched from outside while a job writes to it."""

import contextlib
import errno
import os
import time
from collections.abc import Callable
from pathlib import Path


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"

    def newest_checkpoint(self) -> int:
        return max((int(step.name[5:]) for step in self.checkpoints.glob("step-*")), default=0)

    def steps_logged(self) -> int:
        with contextlib.suppress(FileNotFoundError):
            return (self.path / "metrics.jsonl").read_bytes().count(b"\n")
        return 0

    def is_saving(self) -> bool:
        """Whether a checkpoint is in the making, or has been left so."""
        with contextlib.suppress(FileNotFoundError):
            return any(self.checkpoints.glob(".writers/generation-*/work-*/step-*"))
        return False

    def await_save(self, is_hopeless: Callable[[], bool], seconds: float) -> bool:
        """A save takes a few milliseconds, so this looks often."""
        deadline = time.monotonic() + seconds
        while not self.is_saving():
            if is_hopeless() or time.monotonic() > deadline:
                return False
            time.sleep(0.0003)
        return True

    def litter(self) -> list[str]:
        patterns = [".*.partial-*", "checkpoints/*-step-*", "checkpoints/.writers/**/*step-*"]
        return [str(path.relative_to(self.path)) for pattern in patterns for path in self.path.glob(pattern)]

    def fill_disk(self, spare_bytes: int) -> None:
        with (self.path.parent / "ballast").open("ab", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            ballast.truncate(max(os.fstat(ballast.fileno()).st_size - spare_bytes, 0))

    def free_disk(self) -> None:
        (self.path.parent / "ballast").unlink(missing_ok=True)
