"""Running size_probe, and reading what its jobs leave."""

import json
import os
from dataclasses import dataclass

import pytest
from safetensors.numpy import load_file

from harness import BUILD, MUSTER, run

PROBE = BUILD / "tests" / "bin" / "size_probe"
SAMPLES = 45
WEIGHTS = ("final.safetensors", "average.safetensors", "best/best.safetensors")


def attempt(folder, jobs, ranks, shards=0, backend="shm", suspend_at=0):
    launcher = [MUSTER, "-np", ranks] if ranks > 1 else []
    environment = os.environ | {"OMP_NUM_THREADS": "2" if shards else "1"}  # fixed shards overrule it
    return run(*launcher, PROBE, folder, backend, shards, suspend_at, *jobs, timeout=180, env=environment)


def train(*arguments, **options):
    result = attempt(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stderr


def refusal(*arguments, **options):
    result = attempt(*arguments, **options)
    assert result.returncode == 64, result.stderr
    return result.stderr


def metrics(job):
    return [json.loads(line) for line in (job / "metrics.jsonl").read_text().splitlines()]


@dataclass(order=True)
class Batch:
    step: int
    draw: float
    weight: float
    samples: list[int]


def batches(job):
    """All that the loss function has been called with, on any rank."""
    lines = [line.split() for path in job.glob("seen-*") for line in path.read_text().splitlines()]
    return sorted(Batch(int(a), float(b), float(c), [*map(int, rest)]) for a, b, c, *rest in lines)


def samples_by_step(job):
    steps = {}
    for batch in batches(job):
        steps.setdefault(batch.step, []).extend(batch.samples if batch.weight > 0 else [])
    return {step: sorted(samples) for step, samples in steps.items()}


def assert_alike_to_rounding(job, reference):
    assert samples_by_step(job) == samples_by_step(reference)
    for line, expected in zip(metrics(job), metrics(reference), strict=True):
        assert line == pytest.approx(expected, rel=1e-10)
    for file in WEIGHTS:
        weights = load_file(job / file)
        for name, expected in load_file(reference / file).items():
            assert weights[name] == pytest.approx(expected, abs=1e-10), f"{name} in {file}"
