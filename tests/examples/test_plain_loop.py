"""The example that five lines make distributed."""

import re

import pytest

from harness import BUILD, MUSTER, ROOT, run


def loss_and_accuracy(*launcher):
    result = run(*launcher, BUILD / "bin" / "plain_loop")
    assert result.returncode == 0, result.stderr
    return [float(value) for value in re.fullmatch(r"loss (\S+), accuracy (\S+)\n", result.stdout).groups()]


def test_it_learns_the_same_alone_and_on_three_ranks():
    alone = loss_and_accuracy()
    assert alone[1] > 0.97
    assert loss_and_accuracy(MUSTER, "-np", 3) == pytest.approx(alone, abs=0.005)


def test_five_lines_are_added_and_no_other_names_muster():
    lines = (ROOT / "examples" / "plain_loop" / "main.cpp").read_text().splitlines()
    code = [line for line in lines if not line.startswith("//")]
    added = [line for line in code if line.endswith("// added")]
    assert len(added) == 5
    assert added == [line for line in code if re.search("muster|world", line)]
