"""Breaks training jobs on a cluster of namespaces, and checks that each ends as an unbroken one does."""

import argparse
import random
import signal
import sys
import time

import pytest

from chaos.campaign import Campaign
from chaos.faults import KINDS
from chaos.hosts import Hosts
from chaos.recipe import Recipe
from harness import BUILD
from testbed.cluster import cluster_of_hosts


def positive(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise argparse.ArgumentTypeError(f"'{word}' is not a whole number from 1 up")
    return int(word)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), metavar="N", help="default: any")
    parser.add_argument("--faults", type=positive, default=200, metavar="N", help="how many (default: 200)")
    parser.add_argument("--epochs", type=positive, default=20, metavar="N", help="of a job (default: 20)")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the faults whose names hold TEXT")
    flags = parser.parse_args()
    flags.kinds = [kind for kind in KINDS if flags.only in kind.name]
    if not flags.kinds:
        parser.error(f"no fault is named so; there are: {', '.join(kind.name for kind in KINDS)}")
    return flags


def wage(campaign: Campaign, faults: int, epochs: int) -> None:
    choose = random.Random(campaign.seed)
    while len(campaign.blows) < faults:
        recipe = Recipe.draw(choose, epochs)
        if not any(kind.suits(recipe) for kind in campaign.kinds):
            continue
        job = campaign.run(recipe, faults)
        attempts = [attempt for launch in job.launches for attempt in launch.attempts()]
        sizes = sorted({attempt["ranks"] for attempt in attempts} - {0})
        print(
            f"run {campaign.runs}: {len(job.blows)} faults, {len(job.launches)} launches, {len(attempts)} "
            f"attempts on {'/'.join(map(str, sizes))} ranks, the same bytes ({recipe})",
            *(f"\n  on an overloaded machine, {restart}" for restart in job.needless_restarts),
            flush=True,
        )


def main() -> None:
    flags = parse_flags()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cluster is taken down
    start = time.monotonic()
    print(f"seed {flags.seed}", flush=True)
    try:
        with cluster_of_hosts() as cluster:
            campaign = Campaign(
                Hosts(cluster), flags.seed, BUILD / "chaos" / f"seed-{flags.seed}", flags.kinds
            )
            wage(campaign, flags.faults, flags.epochs)
    except (AssertionError, pytest.skip.Exception) as error:
        sys.exit(f"FAILED: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    print(f"\n{campaign.table()}\n")
    print(
        f"{len(campaign.blows)} faults in {campaign.runs} runs and {time.monotonic() - start:.0f} s: passed"
    )


main()
