"""The jobs that get broken: the Fashion-MNIST example on a little noise, on three ranks."""

import gzip
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from examples.fashion import EXAMPLE, idx_bytes
from harness import MUSTER

# Seconds, both for a hang and for a silent host.
TIMEOUT = 3
GLOBAL_BATCH = 6
STEPS_IN_AN_EPOCH = 10
# What a script for --discover may print.
LISTINGS = ["node1:1 node2:1 node3:1", "node1:1 node2:1", "node2:2 node3:1", "node3:1", "node1:2 node3:2"]


def write_data(folder: Path) -> None:
    """The last batch of an epoch is short, and leaves a rank empty."""
    folder.mkdir(parents=True)
    noise = np.random.default_rng(0)
    for split, count in [("train", GLOBAL_BATCH * (STEPS_IN_AN_EPOCH - 1) + 2), ("t10k", 8)]:
        arrays = {
            "images-idx3": noise.integers(256, size=(count, 28, 28)),
            "labels-idx1": np.arange(count) % 10,
        }
        for name, array in arrays.items():
            (folder / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(idx_bytes(array)))


@dataclass(frozen=True)
class Recipe:
    epochs: int
    # The launcher's flags for that. Without any, a script names the hosts.
    placement: str = ""
    shards: int = 0
    standby: bool = False
    checkpoint_every: int = 2
    keep: int = 1
    hang_timeout: int = TIMEOUT

    @classmethod
    def draw(cls, choose: random.Random, epochs: int) -> "Recipe":
        placement, shards = choose.choice(
            [
                ("-H node1,node2,node3", 0),
                ("-H node1:2,node2", 0),
                ("-H head,node1:2", 0),
                ("-H node1,node2,node3 --min-ranks 2", 3),
                ("-H node1:2,node2,node3:2 -np 3 --min-ranks 1", 3),
                ("-H node1,node2,node3,head -np 3", 3),
                ("", 3),
            ]
        )
        standby = choose.random() < 0.5
        return cls(epochs, placement, shards, standby, choose.choice([1, 2, 3]), choose.choice([1, 1, 3]))

    @property
    def discovers(self) -> bool:
        return not self.placement

    @property
    def steps(self) -> int:
        return self.epochs * STEPS_IN_AN_EPOCH

    def unbroken(self) -> "Recipe":
        """The plainest job that must give the same bytes."""
        return Recipe(
            self.epochs, "-np 1" if self.shards else self.placement, self.shards, checkpoint_every=1000
        )

    def launcher(self, script: Path) -> list[object]:
        placement = self.placement.split() or ["-np", "3", "--min-ranks", "1", "--discover", str(script)]
        return [
            *(MUSTER, *placement, "--max-restarts", 1000),
            *("--hang-timeout", self.hang_timeout, "--host-timeout", TIMEOUT),
            *(["--discover-interval", 0.2] if self.discovers else []),
            *(["--standby"] if self.standby else []),
        ]

    def program(self, data: Path, output: Path) -> list[object]:
        return [
            *(EXAMPLE, "--data", data, "--output", output, "--device", "cpu", "--epochs", self.epochs),
            *("--global-batch", GLOBAL_BATCH, "--lr", 0.003, "--reproducible", self.shards),
            *("--checkpoint-every", self.checkpoint_every, "--keep", self.keep),
        ]

    def __str__(self) -> str:
        return (
            f"{self.placement or '--discover'}{' --standby' * self.standby}"
            f"{f' --reproducible {self.shards}' * bool(self.shards)}"
            f" --checkpoint-every {self.checkpoint_every} --keep {self.keep}"
        )
