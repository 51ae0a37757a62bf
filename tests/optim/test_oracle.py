"""Twenty steps on three ranks end where PyTorch's do. With -s, the tests print the differences."""

import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file

from harness import BUILD, MUSTER, run

VARIANTS = ["stock", "fused", "sharded"]
ROUNDING = {"float": 1e-5, "double": 1e-13}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oracle")
    for program in (
        [sys.executable, Path(__file__).with_name("oracle_runs.py")],
        [BUILD / "tests/bin/oracle_runs"],
    ):
        result = run(MUSTER, "-np", 3, *program, folder, timeout=300)
        assert result.returncode == 0, result.stderr
    return folder


def difference(runs, variant, name, unknown=()):
    """The largest over weights, buffers and recorded values."""
    start, expected = load_file(runs / "start.safetensors"), load_file(runs / f"{name}.safetensors")
    actual = load_file(runs / variant / f"{name}.safetensors")
    assert {*actual, *unknown} == set(expected)
    assert all((expected[key] - start[key]).abs().max() > 0.005 for key in expected if key in start)
    largest = max((actual[key] - expected[key]).abs().nan_to_num(1).max().item() for key in actual)
    print(f"{name} {variant}: {largest:.1e}")
    return largest


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("regime", ["plain", "accumulated"])
@pytest.mark.parametrize("kind", ["sgd", "adamw"])
@pytest.mark.parametrize("dtype", ROUNDING)
def test_the_trainer_matches_pytorchs_ddp(runs, dtype, kind, regime, variant):
    assert difference(runs, variant, f"{dtype}-{kind}-{regime}") < ROUNDING[dtype]


def test_so_does_a_loop_of_ones_own_with_no_sync_and_clipping(runs):
    assert difference(runs, "loop", "double-adamw-accumulated", ["train/loss"]) < ROUNDING["double"]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", ROUNDING)
def test_sync_batch_norm_on_uneven_shards_matches_batch_norm_on_the_whole_batch(runs, dtype, variant):
    assert difference(runs, variant, f"{dtype}-sgd-batch_norm") < ROUNDING[dtype]


@pytest.mark.parametrize("variant", VARIANTS)
def test_bf16_matches_pytorchs_autocast(runs, variant):
    assert difference(runs, variant, "float-sgd-bf16") < 1e-3


@pytest.mark.parametrize("variant", VARIANTS)
def test_fp16_skips_the_steps_that_pytorchs_scaler_skips(runs, variant):
    changes = load_file(runs / "float-adamw-fp16.safetensors")["train/loss_scale"].diff()
    assert changes.min() < 0 < changes.max()
    assert difference(runs, variant, "float-adamw-fp16") < 1e-3
