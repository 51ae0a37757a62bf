"""Running muster-train, and programs built like it."""

import os

from harness import BUILD, MUSTER, ROOT, run

TRAIN = BUILD / "bin" / "muster-train"
PROBE = BUILD / "tests" / "bin" / "train_probe"
FASHION = ROOT / "examples" / "configs" / "fashion_mnist.toml"
BAD_INPUT = 64


def flags(output, *settings):
    return [word for setting in (f"output={output}", *settings) for word in ("--set", setting)]


def attempt(config, output, *settings, program=TRAIN, ranks=0, **options):
    """Without ranks, there is no launcher."""
    launcher = [MUSTER, "-np", ranks, "--max-restarts", 1] if ranks else []
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # more only cost time at this size
    return run(*launcher, program, config, *flags(output, *settings), timeout=180, env=environment, **options)


def train(*arguments, **options):
    result = attempt(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stderr


def refusal(*arguments, **options):
    result = attempt(*arguments, **options)
    assert result.returncode == BAD_INPUT, result.stderr
    return result.stderr


def write_config(folder, text):
    (folder / "job.toml").write_text(text)
    return folder / "job.toml"
