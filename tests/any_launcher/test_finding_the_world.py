"""One program finds its world under every launcher, with no flags."""

import os
import shlex

import pytest

from any_launcher.launchers import MPIRUN, REPORT, SRUN, TORCHRUN, assert_world, attempt, parse, reports
from harness import MUSTER, wait_until

pytestmark = pytest.mark.usefixtures("slurm")

STALE = {"RANK": 5, "WORLD_SIZE": 8, "LOCAL_RANK": 5, "MASTER_ADDR": "node3", "MASTER_PORT": 22}
IN_TURN = ["node1", "node2", "node1"]
MPIRUN_IN_TURN = [*MPIRUN, "-H", "node1:2,node2:2", "--map-by", "node", "-np", 3]
SRUN_IN_TURN = [*SRUN, "-w", "node1,node2", "-n3", "--distribution=cyclic"]
ON_TWO_HOSTS = {"mpirun": [*MPIRUN, "-H", "node1,node2"], "srun": [*SRUN, "-w", "node1,node2", "-n2"]}


def shell_line(*words):
    return shlex.join(map(str, words))


@pytest.mark.parametrize(
    ("launcher", "host"),
    [
        ([*MPIRUN, "-H", "head:3"], "head"),
        ([*SRUN, "-w", "node2", "-n3", "-c2"], "node2"),
    ],
    ids=["mpirun", "srun"],
)
def test_ranks_of_one_host_ignore_stale_variables_and_share_its_cores(remote, launcher, host):
    found = reports(remote, *launcher, REPORT, env=STALE)
    assert_world(found, [host] * 3, backend="shm")
    assert all(int(report["threads"]) <= max(1, len(os.sched_getaffinity(0)) // 3) for report in found)


@pytest.mark.parametrize(
    ("launcher", "hosts"),
    [
        ([MUSTER, "-H", "node1:2,node2:2", "--map-by", "node", "-np", 3], IN_TURN),
        (MPIRUN_IN_TURN, IN_TURN),
        (SRUN_IN_TURN, IN_TURN),
        (
            [*SRUN, "--mpi=pmix", "-w", "node2,node1,node2", "-n3", "-m", "arbitrary"],
            ["node2", "node1", "node2"],
        ),
    ],
    ids=["muster", "mpirun", "srun", "srun-pmix"],
)
def test_ranks_in_turn_across_a_misleading_network(remote, misleading_network, launcher, hosts):
    assert_world(reports(remote, *launcher, REPORT), hosts)


def test_mpirun_needs_no_name_for_the_host_of_rank_0(remote):
    remote.shell("node1", "hostname nameless", undo="hostname node1")
    assert_world(reports(remote, *MPIRUN, "-H", "10.77.0.1,10.77.0.2", REPORT), ["nameless", "node2"])


def test_without_libpmix_mpirun_needs_a_master_address(remote):
    (remote.folder / "libpmix.so.2").touch()
    job = [*ON_TWO_HOSTS["mpirun"], "env", "-u", "OMPI_LIBDIR_LOC", f"LD_LIBRARY_PATH={remote.folder}"]
    refused = attempt(remote, *job, REPORT)
    assert refused.returncode == 64
    assert "name it with `mpirun -x MASTER_ADDR=HOST`" in refused.stderr
    assert_world(reports(remote, *job, "MASTER_ADDR=node1", REPORT), ["node1", "node2"])


def test_the_innermost_launcher_counts_in_a_batch_job(remote):
    commands = {
        "alone": [REPORT],
        "mpirun": [*MPIRUN, REPORT],
        "muster": [MUSTER, REPORT],
        "torchrun": [*SRUN, "-N1", "-n1", "-w", "node2", *TORCHRUN, "--nproc-per-node=2", REPORT],
    }
    script = "".join(f"{shell_line(*command)} >{name}\n" for name, command in commands.items())
    remote.script("job", f"#!/bin/sh -e\n{script}")
    flags = ["-w", "node1,node2", "-n3", "-o", "out", "job"]
    result = attempt(remote, "sbatch", "--wait", *flags)
    assert result.returncode == 0, (remote.folder / "out").read_text()
    found = {name: parse((remote.folder / name).read_text()) for name in commands}
    assert_world(found["alone"], ["node1"])
    assert_world(found["mpirun"], ["node1", "node1", "node2"])
    assert_world(found["muster"], ["node1", "node1", "node2"])
    assert_world(found["torchrun"], ["node2", "node2"])


def test_torchrun_restarts_across_hosts_that_count_differently(remote, misleading_network):
    """The ranks of node1 fail after their work, and node2's are ended for that, which it does not count."""
    first_attempt = '"$0" >/dev/null && touch ran.$RANK; [ $(hostname) = node2 ] && exec sleep 120'
    first_attempt += "; until [ -e ran.0 -a -e ran.1 ]; do sleep 0.05; done; exit 1"
    program = ["sh", "-c", f'[ -e ran.$RANK ] && exec "$0" gloo; {first_attempt}', REPORT]
    flags = ["--nnodes=2", "--max-restarts=1", "--rdzv-backend=c10d", "--rdzv-endpoint=node1:29400"]
    found = reports(remote, *ON_TWO_HOSTS["srun"], *TORCHRUN, *flags, *program)
    assert_world(found, ["node1", "node2"])
    assert [report["restarts"] for report in found] == ["1", "0"]


@pytest.mark.parametrize("launcher", ON_TWO_HOSTS)
def test_the_user_may_say_where_to_meet(remote, launcher):
    """At any other address or port, the ranks would not get through."""
    for number in (1, 2):
        address = f"10.78.0.{number}/24 dev eth0"
        remote.shell(f"node{number}", f"ip addr add {address}", undo=f"ip addr del {address}")
    rules = "add table ip wall; add chain ip wall in { type filter hook input priority 0; }; "
    rules += "add rule ip wall in ip daddr 10.78.0.1 tcp dport 20000 accept; "
    rules += "add rule ip wall in tcp dport 20000-28999 reject"
    remote.shell("node1", f"nft '{rules}'", undo="nft delete table ip wall")
    master = ["env", "MASTER_ADDR=10.78.0.1", "MASTER_PORT=20000"]
    assert_world(reports(remote, *ON_TWO_HOSTS[launcher], *master, REPORT), ["node1", "node2"])


def test_a_master_address_on_another_host_is_refused(remote):
    result = attempt(remote, *ON_TWO_HOSTS["srun"], REPORT, env={"MASTER_ADDR": "node3"})
    assert "MASTER_ADDR is 'node3', but rank 0 is on node1" in result.stderr


def start_waiting_step(remote, **options):
    """Starts a step whose rank 0 listens, and whose rank 1 comes once there is a file `go`."""
    hold_back = '[ $SLURM_PROCID = 0 ] || until [ -e go ]; do sleep 0.05; done; exec "$0"'
    step = remote.start_command(*ON_TWO_HOSTS["srun"], "sh", "-c", hold_back, REPORT, **options)
    beacons = "ss -Hltn 'sport >= 20000 and sport < 29000'"
    wait_until(lambda: remote.shell("node1", beacons), "rank 0 to listen", timeout=60)
    return step


def test_jobs_on_the_same_hosts_keep_apart_even_at_one_port(remote):
    first = start_waiting_step(remote)
    port = remote.shell("node1", "ss -Hltn 'sport >= 20000 and sport < 29000'").split()[3].rpartition(":")[2]
    assert_world(reports(remote, *SRUN_IN_TURN, REPORT), IN_TURN)
    intruder = attempt(
        remote, "srun", "-w", "node1,node2", "-n2", REPORT, "auto", 1, env={"MASTER_PORT": port}
    )
    assert (
        f"cannot listen at port {port}: Address already in use; change or unset MASTER_PORT"
        in intruder.stderr
    )
    assert "another job or program listens there" in intruder.stderr
    (remote.folder / "go").touch()
    assert_world(parse(remote.finish(first).stdout), ["node1", "node2"])


@pytest.mark.parametrize("absent", [0, 1])
def test_a_rank_of_mpirun_that_never_comes_is_named(remote, absent):
    script = f'[ $OMPI_COMM_WORLD_RANK = {absent} ] && exec sleep 120; exec "$0" auto 1'
    result = attempt(remote, *ON_TWO_HOSTS["mpirun"], "sh", "-c", script, REPORT)
    assert result.returncode == 1
    assert f"rank {absent} did not arrive within 1 s" in result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("RANK=1", "two processes have been started as rank 1"),
        ("WORLD_SIZE=4", "rank 0 is in a world of 3 but rank 2 in one of 4"),
    ],
)
def test_ranks_that_contradict_each_other_are_refused(remote, change, message):
    result = remote.run("-np", 2, REPORT, ":", "-np", 1, "env", change, REPORT)
    assert result.returncode == 64
    assert message in result.stderr
