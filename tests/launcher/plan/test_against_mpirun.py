"""Generated command lines give the same host to each rank as under Open MPI's mpirun.

For more of them, set MPIRUN_CASES to a range of seeds, such as 0-400.
"""

import json
import os
import random
import re

import pytest

from harness import MUSTER
from testbed.cluster import NODES

FIRST, END = map(int, os.environ.get("MPIRUN_CASES", "0-60").split("-"))
PROGRAM = ["sh", "-c", 'echo "rank $OMPI_COMM_WORLD_RANK on $(hostname)"']
POLICIES = [
    [],
    [],
    ["--map-by", "slot"],
    ["--map-by", "node"],
    ["--map-by", "node"],
    ["--map-by", "socket"],
    ["--map-by", "slot", "--rank-by", "node"],
    ["--map-by", "node", "--rank-by", "slot"],
    ["--map-by", "ppr:2:node"],
    ["--map-by", "ppr:1:socket"],
    ["--map-by", "ppr:2:node", "--rank-by", "node"],
    ["-N", "2"],
    ["--pernode"],
]


def generate(seed):
    """The words of a command line, and the text of the hostfile `hosts` that it may name."""
    dice = random.Random(seed)
    slots = {node: dice.randint(1, 4) for node in dice.sample(NODES, dice.randint(1, len(NODES)))}
    repeated = [node for node, count in slots.items() for _ in range(count)]
    dice.shuffle(repeated)
    if dice.random() < 0.5:
        listed = dice.choice([[f"{node}:{count}" for node, count in slots.items()], repeated])
        words, lines = ["-H", ",".join(listed)], []
    else:
        words = ["--hostfile", "hosts"]
        lines = dice.choice([[f"{node} slots={count}" for node, count in slots.items()], repeated])

    policy = dice.choice(POLICIES)
    words += ["--bind-to", "none", *policy, *(["--oversubscribe"] if dice.random() < 0.35 else [])]
    per_object = any(word.startswith(("ppr", "-N", "--pernode")) for word in policy)
    if not per_object and dice.random() < 0.3:
        for _ in range(dice.randint(1, 2)):
            words += ["-np", str(dice.randint(1, len(repeated) // 2 + 1)), *PROGRAM, ":"]
        words += ["-np", str(dice.randint(1, 3))]
    elif dice.random() < 0.8:
        words += ["-np", str(dice.randint(1, 2 * len(slots) + 1 if per_object else len(repeated) + 4))]
    return [*words, *PROGRAM], "".join(f"{line}\n" for line in lines)


def by_mpirun(cluster, words):
    """mpirun sometimes hangs when its ranks end at once, so it gets a timeout and more tries."""
    for _ in range(3):
        result = cluster.run("head", "timeout", "-k1", "15", "mpirun", "--allow-run-as-root", *words)
        if result.returncode == 0:
            hosts = {int(rank): host for rank, host in re.findall(r"rank (\d+) on (\w+)", result.stdout)}
            return [hosts[rank] for rank in range(len(hosts))]
        if re.search("not enough slots|already filled|more processes than the ppr", result.stderr):
            return "refused"
    raise AssertionError(f"mpirun ended with status {result.returncode}: {result.stderr}")


def by_muster(cluster, words):
    result = cluster.run("head", "env", "CUDA_VISIBLE_DEVICES=", MUSTER, "--dry-run", "--json", *words)
    if result.returncode == 64 and "cannot place" in result.stderr:
        return "refused"
    assert result.returncode == 0, result.stderr
    return [rank["host"] for rank in json.loads(result.stdout)["ranks"]]


@pytest.mark.parametrize("seed", range(FIRST, END))
def test_ranks_get_the_same_hosts(cluster, seed):
    words, hostfile = generate(seed)
    (cluster.shared / "hosts").write_text(hostfile)
    shown = " ".join(words).replace(" ".join(PROGRAM), "PROGRAM")
    assert by_muster(cluster, words) == by_mpirun(cluster, words), f"{shown} with {hostfile!r}"
