"""An allocation's host list gives the hosts of `scontrol show hostnames`, in its order."""

import json
import random

import pytest

from harness import MUSTER

WRITTEN = [
    "a",
    "b[011,022]",
    "r[0-3]_n[0-7]",
    "t[2,1-2]",
    "n[8-11],m[08-11],k[098-102]",
    "a[1-2]b[3-5]c[6-7]",
    "a[1-2]b[3-4]c[5-6]d[7-8]",
    "gpu-a100-[1-2],login.example.org,10.0.0.[1-3]",
    "a,,b c",
    "[1-3]",
]


def generated(seed):
    dice = random.Random(seed)

    def numbers():
        first, width = dice.randint(0, 110), dice.randint(1, 4)
        return f"{first:0{width}}" + dice.choice(["", f"-{first + dice.randint(0, 3):0{width}}"])

    def bracket():
        return f"{dice.choice(['n', 'gpu-', 'r_'])}[{','.join(numbers() for _ in range(dice.randint(1, 3)))}]"

    return ",".join("".join(bracket() for _ in range(dice.randint(1, 3))) for _ in range(dice.randint(1, 3)))


@pytest.mark.parametrize("hosts", [*WRITTEN, *map(generated, range(20))])
def test_host_lists_expand_as_in_slurm(cluster, hosts):
    configuration = cluster.shared / "names-only.conf"
    configuration.write_text("ClusterName=names\nSlurmctldHost=head\n")
    oracle = cluster.run("head", "env", f"SLURM_CONF={configuration}", "scontrol", "show", "hostnames", hosts)
    assert (oracle.returncode, oracle.stderr) == (0, "")

    allocation = ["SLURM_JOB_ID=1", f"SLURM_JOB_NODELIST={hosts}"]
    result = cluster.run("head", "env", *allocation, MUSTER, "--dry-run", "--json", "--pernode", "true")
    assert result.returncode == 0, result.stderr
    expanded = [host["name"] for host in json.loads(result.stdout)["hosts"]]
    assert expanded == list(dict.fromkeys(oracle.stdout.split()))
