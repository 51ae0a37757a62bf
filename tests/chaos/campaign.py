"""Breaks one job after another, and compares each with an unbroken one."""

import collections
import contextlib
import random
import shutil
import time
from pathlib import Path

from chaos.faults import BOTH_HALVES, KINDS, Kind
from chaos.hosts import HOSTS, Hosts
from chaos.job import Job, running
from chaos.recipe import Recipe, write_data
from chaos.record import Blow
from examples.fashion import outcome
from harness import MUSTER, wait_until

MOMENTS = ["training", "saving", "restarting", "ending"]
# A fault that is due within so many steps of the end waits for the last save, the final weights and the exit.
LAST_STEPS = 15


class Campaign:
    """The seed fixes the jobs, and the dice for their faults. What those hit depends on timing too."""

    def __init__(self, hosts: Hosts, seed: int, logs: Path, kinds: list[Kind] = KINDS) -> None:
        self.hosts = hosts
        self.seed = seed
        self.logs = logs
        self.kinds = kinds
        self.runs = 0
        self.blows: list[Blow] = []
        self.outcomes: dict[Recipe, tuple[bytes, str]] = {}
        shutil.rmtree(logs, ignore_errors=True)
        write_data(logs / "data")

    def unbroken(self, recipe: Recipe) -> tuple[bytes, str]:
        plain = recipe.unbroken()
        if plain not in self.outcomes:
            logs = self.logs / f"unbroken-{len(self.outcomes) + 1}"
            with running(self.hosts, plain, self.logs / "data", logs) as job:
                job.finish()
                self.outcomes[plain] = outcome(job.folder.path)
            assert "null" not in self.outcomes[plain][1], "the training has diverged, which would hide much"
        return self.outcomes[plain]

    def run(self, recipe: Recipe, goal: int) -> Job:
        """Breaks a job until it is done, or the campaign has had `goal` faults."""
        expected = self.unbroken(recipe)
        self.runs += 1
        choose = random.Random(f"{self.seed} {self.runs}")
        with running(self.hosts, recipe, self.logs / "data", self.logs / f"run-{self.runs}") as job:
            try:
                while not job.is_done and len(self.blows) < goal:
                    self.inflict(self.next_kind(recipe, choose), job, choose)
                job.finish()
                self.check_end(job, expected)
            except AssertionError as error:
                raise AssertionError(f"{error}\n{self.account_of(job)}") from error
            finally:
                (job.logs / "faults").write_text(self.account_of(job) + "\n")
        return job

    def next_kind(self, recipe: Recipe, choose: random.Random) -> Kind:
        """Each comes once before any comes twice."""
        counts = collections.Counter(blow.kind for blow in self.blows)
        kinds = [kind for kind in self.kinds if kind.suits(recipe)]
        fresh = [kind for kind in kinds if not counts[kind.name]]
        return choose.choices(fresh or kinds, [kind.weight for kind in fresh or kinds])[0]

    def inflict(self, kind: Kind, job: Job, choose: random.Random) -> None:
        if job.is_restarting and choose.random() < 0.35:
            job.wait(choose.choice([0, choose.uniform(0, 0.3), choose.uniform(0, 1)]))
        else:
            job.await_recovery()
            job.wait(choose.uniform(0, 0.1))
        if not (fault := job.wait_for(lambda: kind.aim(job, choose), f"a victim for {kind.name}")):
            return
        ranks = job.ranks()
        if not job.is_restarting and job.steps_left < LAST_STEPS:
            job.wait_for(lambda: job.steps_left == 0, "the last step")
            job.wait(choose.choice([0, choose.uniform(0, 0.05)]))
        elif not job.is_restarting and choose.random() < 0.6:
            job.folder.await_save(lambda: job.shell.poll() is not None, seconds=1)

        since = time.time()
        if job.is_done or not fault.strike():
            return
        is_fatal = fault.ends_attempt and fault.verdict is not None
        blow = Blow(kind.name, fault.what, job.moment(), fault.verdict, is_fatal, fault.statuses, since)
        job.blows.append(blow)
        self.blows.append(blow)
        fault.follow()
        if fault.ends_attempt:
            job.await_end_of(ranks)

    def check_end(self, job: Job, expected: tuple[bytes, str]) -> None:
        weights, metrics = outcome(job.folder.path)
        assert metrics == expected[1], "metrics.jsonl differs from that of the unbroken run"
        assert weights == expected[0], "final.safetensors differs from that of the unbroken run"
        assert not job.folder.litter(), f"the run folder still holds {job.folder.litter()}"
        assert not job.count_in_logs("is damaged"), "a checkpoint was damaged"
        if any(blow.kind == BOTH_HALVES for blow in job.blows):
            # Such an agent leaves an empty folder to the next one on its host, and there may have been none.
            self.hosts.forget_cuts()
            assert self.hosts.cluster.run("head", MUSTER, "-H", ",".join(HOSTS), "true").returncode == 0
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not self.hosts.leftovers(), "the hosts to be clean", timeout=10)
        assert not self.hosts.leftovers(), f"the job has left {', '.join(self.hosts.leftovers())}"

    def account_of(self, job: Job) -> str:
        start = job.launches[0].start
        events = [(blow.since, f"{blow.what}, while {blow.moment}") for blow in job.blows]
        for launch in job.launches:
            events += [
                (each["span"][1], f"  {each['verdict']}") for each in launch.attempts() if each["cause"]
            ]
            if launch.status is not None:
                events.append((launch.end + 0.1, f"  {launch.log.stem} ends with {launch.status}"))
        lines = [f"{when - start:7.1f} s  {what}" for when, what in sorted(events)]
        return "\n".join([f"seed {self.seed}, run {self.runs}: {job.recipe}", *lines, f"logs: {job.logs}"])

    def table(self) -> str:
        def row(name: str, cells: list[int] | list[str]) -> str:
            return f"{name:30}" + "".join(f"{cell:>12}" for cell in cells)

        def counts(blows: list[Blow]) -> list[int]:
            return [*(sum(blow.moment == moment for blow in blows) for moment in MOMENTS), len(blows)]

        rows = [row(kind.name, counts([b for b in self.blows if b.kind == kind.name])) for kind in self.kinds]
        return "\n".join([row("fault, while", [*MOMENTS, "all"]), *rows, row("all", counts(self.blows))])
