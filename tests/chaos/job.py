"""A job on the test cluster, with an owner who runs its command again whenever it ends before its time."""

import contextlib
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from chaos import record
from chaos.hosts import WORKER, Hosts, Process
from chaos.recipe import LISTINGS, Recipe
from chaos.record import Blow, Launch
from chaos.run_folder import RunFolder
from examples.fashion import EXAMPLE
from harness import MUSTER

# Seconds for anything to happen, such as the next checkpoint after a fault.
PATIENCE = 90

Value = TypeVar("Value")


@dataclass(frozen=True)
class Rank:
    process: Process
    number: int
    is_standby: bool

    def __str__(self) -> str:
        return f"rank {self.number} on {self.process.host}"


class Job:
    """Every wait looks after it. A broken promise raises AssertionError."""

    def __init__(self, hosts: Hosts, recipe: Recipe, data: Path, logs: Path) -> None:
        self.hosts = hosts
        self.recipe = recipe
        self.logs = logs
        output = hosts.cluster.state / "disk" / "run"
        self.folder = RunFolder(hosts.path("head", output))
        self.program = recipe.program(data, output)
        self.blows: list[Blow] = []
        self.launches: list[Launch] = []
        self.needless_restarts: list[str] = []
        self.saved = 0
        # From the end of an attempt to the first step of another.
        self.is_restarting = False
        self.steps_logged = 0
        logs.mkdir(parents=True)
        self.list_hosts(LISTINGS[0])
        self.launch()

    @property
    def is_done(self) -> bool:
        return self.launches[-1].status == 0

    @property
    def steps_left(self) -> int:
        return self.recipe.steps - self.steps_logged

    def moment(self) -> str:
        if self.is_restarting:
            return "restarting"
        return "ending" if self.steps_left == 0 else "saving" if self.folder.is_saving() else "training"

    def list_hosts(self, listing: str) -> None:
        self.listing = listing
        draft = self.logs / "hosts.new"
        draft.write_text(f"#!/bin/sh\nprintf '%s\\n' {listing}\n")
        draft.chmod(0o755)
        draft.replace(self.logs / "hosts")

    def launch(self) -> None:
        name = self.logs / f"launch-{len(self.launches) + 1}"
        launch = Launch(name.with_suffix(".log"), name.with_suffix(".json"), time.time())
        command = [*self.recipe.launcher(self.logs / "hosts"), "--record", launch.record, *self.program]
        # As at a terminal, it has a shell above it and a process group that can be stopped.
        with launch.log.open("w") as log:
            self.shell = self.hosts.cluster.start(
                *("head", "env", "OMP_NUM_THREADS=1", "sh", "-c", 'ulimit -c 0; "$@"; exit', "sh", *command),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self.launches.append(launch)

    def look(self) -> None:
        self.saved = max(self.saved, self.folder.newest_checkpoint())
        before, self.steps_logged = self.steps_logged, self.folder.steps_logged()
        assert self.steps_logged >= self.saved, (
            f"step {self.saved} was saved, yet it is at {self.steps_logged}"
        )
        self.is_restarting &= self.steps_logged <= before
        if self.is_done or self.shell.poll() is None:
            return
        launch = self.launches[-1]
        launch.status, launch.end = self.shell.returncode, time.time()
        record.check_status(launch, self.blows)
        record.check_counts(launch)
        record.check_resumes(self.launches)
        self.needless_restarts += record.check_causes(launch, self.blows, self.recipe.steps)
        if not self.is_done:
            self.launch()

    def wait_for(self, condition: Callable[[], Value], what: str) -> Value | None:
        """Returns its value once that is true, or None once the job is done."""
        deadline = time.monotonic() + PATIENCE
        self.look()
        while not self.is_done:
            if value := condition():
                return value
            assert time.monotonic() < deadline, f"waited {PATIENCE} s for {what}"
            time.sleep(0.01)
            self.look()
        return None

    def wait(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.wait_for(lambda: time.monotonic() >= end, "the time to pass")

    def await_end_of(self, ranks: list[Rank]) -> None:
        self.wait_for(lambda: not any(rank.process.state() for rank in ranks), "the attempt's ranks to end")
        self.is_restarting = True

    def await_checkpoint(self) -> None:
        saved = self.saved
        self.wait_for(lambda: self.saved > saved, "a newer checkpoint")

    def await_recovery(self) -> None:
        self.await_checkpoint()
        self.await_checkpoint()  # the first may have been under way before the last fault
        for blow in self.blows:
            blow.until = min(blow.until, time.time())

    def finish(self) -> None:
        while not self.is_done:
            self.await_recovery()

    def launcher(self) -> Process | None:
        processes = self.hosts.processes()
        shells = {process.pid for process in processes if process.parent == self.shell.pid}
        return next((each for each in processes if each.parent in shells and each.name == MUSTER.name), None)

    def ranks(self, standbys: bool = False) -> list[Rank]:
        """Those of the latest attempt, or those that wait for the next."""
        processes = self.hosts.processes()
        workers = {process.pid for process in processes if process.name == WORKER}
        attempts = len(self.launches[-1].attempts())
        ranks = []
        for process in processes:
            if process.name == EXAMPLE.name and process.parent in workers and (found := process.variables()):
                ranks.append(
                    Rank(process, int(found["RANK"]), int(found["MUSTER_RESTART_COUNT"]) >= attempts)
                )
        return sorted((rank for rank in ranks if rank.is_standby == standbys), key=lambda rank: rank.number)

    def count_in_logs(self, text: str) -> int:
        return sum(launch.log.read_text().count(text) for launch in self.launches)


@contextlib.contextmanager
def running(hosts: Hosts, recipe: Recipe, data: Path, logs: Path) -> Iterator[Job]:
    """If anything goes wrong, the run folder is copied to the logs."""
    job = Job(hosts, recipe, data, logs)
    try:
        yield job
    except BaseException:
        (logs / "processes").write_text("".join(f"{each} {each.state()}\n" for each in hosts.processes()))
        hosts.restore()
        job.shell.kill()
        job.shell.wait()
        with contextlib.suppress(OSError):
            shutil.copytree(job.folder.path, logs / "run")
        raise
    finally:
        hosts.forget_cuts()
        job.folder.free_disk()
        shutil.rmtree(job.folder.path, ignore_errors=True)
