"""Holds what `muster` says of a launch, in its record and its log, against what was done to it."""

import json
import math
import os
import re
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Attempt = dict[str, Any]

FRUITLESS = 70
KILLED = 128 + signal.SIGKILL
TIMED_OUT = "has been (silent|frozen|stuck) for|has waited for the others|has had no answer|has stalled"


@dataclass
class Blow:
    """A fault that has been delivered."""

    kind: str
    what: str
    # "training", "saving", "restarting" or "ending"
    moment: str
    # What an attempt may end with because of it, as in "failed: CAUSE". None if it must cost nothing.
    verdict: str | None
    # Whether some attempt must end so.
    is_fatal: bool
    # What `muster` may exit with because of it.
    statuses: tuple[int, ...] = ()
    since: float = field(default_factory=time.time)
    # When the job had next saved a checkpoint in peace.
    until: float = math.inf

    def overlaps(self, start: float, end: float) -> bool:
        return self.since <= end and start <= self.until


@dataclass
class Launch:
    """One run of the command."""

    log: Path
    record: Path
    start: float
    end: float = math.inf
    status: int | None = None

    def attempts(self) -> list[Attempt]:
        """Each with its `verdict`, and its `span` by the wall clock."""
        if not self.record.exists():
            return []
        record = json.loads(self.record.read_text())
        for attempt in record["attempts"]:
            start = record["began"] + attempt["start"]
            slack = 0.1  # the record has begun a little before its first attempt
            attempt["span"] = (
                start,
                self.end if attempt["seconds"] is None else start + attempt["seconds"] + slack,
            )
            attempt["verdict"] = f"{attempt['outcome']}: {attempt['cause']}"
        return list(record["attempts"])


def is_overloaded() -> bool:
    """A job alone makes a load of about 4."""
    return os.getloadavg()[0] > 3 + 2 * len(os.sched_getaffinity(0))


def check_status(launch: Launch, blows: list[Blow]) -> None:
    near = [blow for blow in blows if blow.overlaps(launch.start, launch.end)]
    allowed = {0, FRUITLESS}.union(*(blow.statuses for blow in near))
    assert launch.status in allowed, f"no fault explains the status {launch.status}"


def check_counts(launch: Launch) -> None:
    attempts = launch.attempts()
    if launch.status == KILLED or not attempts:
        assert launch.status in (KILLED, 128 + signal.SIGTERM), "there is no record"
        return
    assert json.loads(launch.record.read_text())["status"] == launch.status, "the record has another status"
    outcomes = [attempt["outcome"] for attempt in attempts]
    assert set(outcomes[:-1]) <= {"failed", "resized"}, f"the attempts have ended as {outcomes}"
    restarts = [int(count) for count in re.findall(r"; restarting \((\d+) of", launch.log.read_text())]
    failures = outcomes[:-1].count("failed")
    assert restarts == list(range(1, failures + 1)), f"{failures} failures, but the restarts {restarts}"
    if launch.status == FRUITLESS:
        started = [attempt for attempt in attempts if attempt["ranks"] and attempt["outcome"] == "failed"]
        assert [attempt["checkpoint"] for attempt in started[-3:]] == [None] * 3, "it has given up too soon"


def check_causes(launch: Launch, blows: list[Blow], last_step: int) -> list[str]:
    """Returns the timeouts that are due to nothing but an overloaded machine."""
    attempts = launch.attempts()

    def explains(blow: Blow, attempt: Attempt) -> bool:
        return bool(
            blow.verdict and blow.overlaps(*attempt["span"]) and re.match(blow.verdict, attempt["verdict"])
        )

    excused = []
    for number, attempt in enumerate(attempts, 1):
        if attempt["outcome"] in ("succeeded", "running", "resized"):
            continue
        if not any(explains(blow, attempt) for blow in blows):
            text = f"attempt {number} has {attempt['verdict']}"
            is_excused = re.search(TIMED_OUT, text) and is_overloaded()
            assert is_excused, f"no fault explains that {text}"
            excused.append(text)

    for blow in blows:
        if not blow.is_fatal or blow.moment == "restarting" or launch.status == KILLED or excused:
            continue
        for attempt in attempts:
            start, end = attempt["span"]
            was_ending = attempt["outcome"] == "resized" or attempt["last_step"] == last_step
            if start <= blow.since <= end - 0.1 and not was_ending:
                assert explains(blow, attempt), f"after {blow.what}, the attempt has {attempt['verdict']}"
    return excused


def check_resumes(launches: list[Launch]) -> None:
    saved = 0
    for launch in launches:
        for attempt in launch.attempts():
            resumed = attempt["resumed_from"] or 0
            assert not attempt["steps"] or resumed >= saved, (
                f"step {saved} was saved, yet it ran from {resumed}"
            )
            saved = max(saved, attempt["checkpoint"] or 0)
