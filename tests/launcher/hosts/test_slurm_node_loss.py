"""A node that fails inside an allocation of a real Slurm."""

import pytest

from harness import MUSTER, wait_until
from testbed.batch import BatchJob, salloc

pytestmark = pytest.mark.usefixtures("slurm")

# It waits on three nodes, and on fewer says which agent it has.
SCRIPT = """
echo $PPID >agent.$WORLD_SIZE.$SLURMD_NODENAME
[ $WORLD_SIZE != 3 ] || exec sleep 600
echo on $(hostname)
"""
PROGRAM = ("sh", "-c", SCRIPT)
ELASTIC = ("--min-ranks", 2, "--host-timeout", 5)
SLURMS_PROCESSES = """
for p in /proc/[0-9]*; do
  case $(cat $p/comm) in slurmd | slurmstepd) echo ${p#/proc/} ;; esac
done 2>/dev/null
"""
# Slurm may have taken it back by itself.
RESUME = """
scontrol update node=node3 state=resume || true
until sinfo -h -n node3 -o %t | grep -qx idle; do sleep 0.1; done
"""


def take_down(remote):
    remote.shell("head", "scontrol update node=node3 state=down reason=test", undo=RESUME)


def crash(remote):
    """Its connections are reset, as by a host that has booted anew."""
    pids = " ".join([*remote.shell("node3", SLURMS_PROCESSES).split(), *remote.processes("node3")])
    script = f"kill -s STOP {pids}; ss --kill --tcp state established; kill -s KILL {pids} || true"
    remote.shell("node3", script, undo="slurmd")


def cut(remote):
    remote.shell("head", "ip link set to-node3 down", undo="ip link set to-node3 up")


def hosts_in(text):
    return sorted(line for line in text.splitlines() if line.startswith("on "))


@pytest.mark.parametrize("fail", [take_down, crash, cut])
def test_the_job_goes_on_with_the_agents_that_it_has(remote, fail):
    job = BatchJob(remote, *ELASTIC, *PROGRAM, flags=["--nodes=3", "--ntasks=3"])
    remote.await_files(*(f"agent.3.node{node}" for node in (1, 2, 3)))
    fail(remote)
    wait_until(lambda: not remote.processes("node1"), "muster to end", timeout=90)
    out = job.out.read_text()
    assert hosts_in(out) == ["on node1", "on node2"], out
    assert "node3" in out
    for node in ("node1", "node2"):
        assert len({path.read_text() for path in remote.folder.glob(f"agent.*.{node}")}) == 1
    assert job.record()["ExitCode"] == "0:0"


def test_a_node_that_the_allocation_has_lost_before_is_left_out(remote):
    later = ("sh", "-c", 'touch granted; until [ -e lost ]; do sleep 0.05; done; exec "$@"', "sh")
    process = remote.start_command(*salloc("-N3", "-n3", "--no-kill"), *later, MUSTER, *ELASTIC, *PROGRAM)
    remote.await_files("granted")
    take_down(remote)
    (remote.folder / "lost").touch()
    result = remote.finish(process)
    assert (result.returncode, hosts_in(result.stdout)) == (0, ["on node1", "on node2"]), result.stderr
