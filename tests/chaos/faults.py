"""The kinds of faults. Each picks its victim beforehand, so that it can strike within a short moment."""

import functools
import random
import signal
from collections.abc import Callable
from dataclasses import dataclass
from signal import SIGKILL, SIGSEGV, SIGSTOP, SIGTERM, Signals

from chaos.hosts import CUTS, KEEPER, WORKER
from chaos.job import Job
from chaos.recipe import LISTINGS, TIMEOUT, Recipe

HOST_LOST = 69
PREEMPTED = 75
BOTH_HALVES = "SIGKILL of keeper and worker"


@dataclass
class Fault:
    """For `verdict` and `statuses`, see Blow."""

    what: str
    # Returns False if the victim has gone.
    strike: Callable[[], bool]
    # Waits it out, and mends what it has broken.
    follow: Callable[[], None] = lambda: None
    verdict: str | None = None
    ends_attempt: bool = False
    statuses: tuple[int, ...] = ()


def signal_rank(number: Signals, job: Job, choose: random.Random) -> Fault | None:
    if not (ranks := job.ranks()):
        return None
    rank = choose.choice(ranks)
    verdicts = {
        SIGSTOP: f"failed: {rank} has been frozen",
        SIGTERM: f"preempted|failed: {rank} was killed by SIGTERM",
    }
    return Fault(
        f"{number.name} of {rank}",
        lambda: rank.process.signal(number),
        verdict=verdicts.get(number, f"failed: {rank} was killed by {number.name}"),
        ends_attempt=True,
        statuses=(PREEMPTED,) if number == SIGTERM else (),
    )


def signal_standby(job: Job, choose: random.Random) -> Fault | None:
    if job.is_restarting or not (standbys := job.ranks(standbys=True)):
        return None
    standby, number = choose.choice(standbys), choose.choice([SIGKILL, SIGSEGV, SIGSTOP])
    return Fault(
        f"{number.name} of the standby for {standby}",
        lambda: standby.process.signal(number),
        # One that is still printing its backtrace looks sound, and could be put to work.
        lambda: job.wait_for(lambda: standby.process.state() in ("T", None), "the standby to end or stop"),
    )


def kill_agent(names: list[str], job: Job, choose: random.Random) -> Fault | None:
    processes = job.hosts.processes()
    busy = {rank.process.host for rank in job.ranks()}
    # Between attempts, any agent will do.
    if not (hosts := sorted(busy or {process.host for process in processes if process.name == WORKER})):
        return None
    host = choose.choice(hosts)
    victims = [process for process in processes if process.host == host and process.name in names]
    if len(victims) != len(names):
        return None

    def strike() -> bool:
        for victim in victims if len(victims) > 1 else []:
            victim.signal(SIGSTOP)  # so that neither can clear up after the other
        return sum(victim.signal(SIGKILL) for victim in victims) > 0

    return Fault(
        f"SIGKILL of {' and '.join(names)} on {host}",
        strike,
        verdict=f"failed: .*agent on {host} ",
        ends_attempt=bool(busy),
        statuses=() if busy else (HOST_LOST,),  # a job that has not begun yet does not insist
    )


def signal_launcher(number: Signals, job: Job, _: random.Random) -> Fault | None:
    if not (launcher := job.launcher()):
        return None
    launch = job.launches[-1]
    return Fault(
        f"{number.name} of muster",
        lambda: launcher.signal(number),
        lambda: job.wait_for(lambda: launch.status is not None, "muster to end"),
        verdict="(preempted|stopped): got SIGTERM" if number == SIGTERM else None,
        ends_attempt=True,
        statuses=(128 + number, PREEMPTED) if number == SIGTERM else (128 + number,),
    )


def suspend_launcher(job: Job, choose: random.Random) -> Fault | None:
    if not (launcher := job.launcher()):
        return None
    seconds = choose.choice([0.1, 0.3, 1.3]) * TIMEOUT

    def follow() -> None:
        job.wait_for(lambda: launcher.state() in ("T", None), "muster to stop")
        job.wait(seconds)
        launcher.signal(signal.SIGCONT)

    return Fault(f"Ctrl-Z for {seconds:.1f} s", lambda: launcher.signal(signal.SIGTSTP), follow)


def cut_link(shortest: float, longest: float, job: Job, choose: random.Random) -> Fault | None:
    """The lengths are in timeouts."""
    if not (hosts := sorted({rank.process.host for rank in job.ranks()} - {"head"})):
        return None
    host, how = choose.choice(hosts), choose.choice(sorted(CUTS))
    seconds = choose.uniform(shortest, longest) * TIMEOUT

    def strike() -> bool:
        job.hosts.set_link(host, CUTS[how][0])
        return True

    def follow() -> None:
        job.wait(seconds)
        job.hosts.set_link(host, CUTS[how][1])

    fault = Fault(f"the link of {host} cut {how} for {seconds:.1f} s", strike, follow)
    if longest > 1:
        fault.statuses = (HOST_LOST,)  # if the command is run again meanwhile
    if shortest > 1:
        fault.verdict, fault.ends_attempt = f"failed: .*(agent on {host} |cannot reach)", True
    elif longest > 1:
        fault.verdict = "failed"  # or not: the ranks end themselves, and any of their peers may notice first
    return fault


def fill_disk(job: Job, choose: random.Random) -> Fault | None:
    spare_bytes = choose.choice([0, choose.randrange(3 << 20)])  # a checkpoint needs more
    seconds = choose.choice([0, choose.uniform(0, 2 * TIMEOUT)])
    complaints = job.count_in_logs("No space left")

    def strike() -> bool:
        job.folder.fill_disk(spare_bytes)
        return True

    def follow() -> None:
        # A save that was nearly done frees the space of an older one.
        job.wait_for(lambda: strike() and job.count_in_logs("No space left") > complaints, "a complaint")
        job.wait(seconds)
        job.folder.free_disk()

    what = f"a disk with {spare_bytes} bytes free, until {seconds:.1f} s after it is noticed"
    return Fault(what, strike, follow, verdict=r"failed: rank 0 on \w+ exited with status 1$")


def list_other_hosts(job: Job, choose: random.Random) -> Fault | None:
    listing = choose.choice([listing for listing in LISTINGS if listing != job.listing])

    def strike() -> bool:
        job.list_hosts(listing)
        return True

    return Fault(f"the hosts listed as {listing}", strike, lambda: job.wait(0.5))


@dataclass(frozen=True)
class Kind:
    name: str
    # Returns None while there is no victim.
    aim: Callable[[Job, random.Random], Fault | None]
    weight: int = 1
    suits: Callable[[Recipe], bool] = lambda _: True


KINDS = [
    Kind("SIGKILL of a rank", functools.partial(signal_rank, SIGKILL), 3),
    Kind("SIGSEGV of a rank", functools.partial(signal_rank, SIGSEGV), 2),
    Kind("SIGSTOP of a rank", functools.partial(signal_rank, SIGSTOP), 2),
    Kind("SIGTERM of a rank", functools.partial(signal_rank, SIGTERM)),
    Kind("a signal to a standby", signal_standby, suits=lambda recipe: recipe.standby),
    Kind("SIGKILL of a keeper", functools.partial(kill_agent, [KEEPER])),
    Kind("SIGKILL of a worker", functools.partial(kill_agent, [WORKER])),
    Kind(BOTH_HALVES, functools.partial(kill_agent, [KEEPER, WORKER])),
    Kind("SIGKILL of muster", functools.partial(signal_launcher, SIGKILL), 2),
    Kind("SIGTERM of muster", functools.partial(signal_launcher, SIGTERM), 2),
    Kind("Ctrl-Z and fg", suspend_launcher),
    # TCP doubles its pause between tries, so a silence may last twice as long as its cut.
    Kind("a short cut", functools.partial(cut_link, 0.05, 0.25)),
    Kind("a cut near the timeout", functools.partial(cut_link, 0.5, 1.1)),
    Kind("a long cut", functools.partial(cut_link, 1.2, 2)),
    Kind("a full disk", fill_disk, 2),
    Kind("other hosts listed", list_other_hosts, suits=lambda recipe: recipe.discovers),
]
