import pytest

from testbed.cluster import cluster_of_hosts
from testbed.jobs import remote_jobs


@pytest.fixture(scope="session")
def cluster():
    with cluster_of_hosts() as hosts:
        yield hosts


@pytest.fixture(scope="session")
def slurm(cluster):
    """The same cluster with Slurm, whose nodes have four make-believe GPUs each."""
    cluster.script("slurm")
    return cluster


@pytest.fixture
def remote(cluster):
    with remote_jobs(cluster) as jobs:
        yield jobs


@pytest.fixture
def misleading_network(remote):
    """Each host's own name means 127.0.1.1, and its first interface is the same docker0."""
    for host in ("node1", "node2"):
        remote.shell(
            host,
            f"(echo 127.0.1.1 {host}; cat /etc/hosts) >/tmp/hosts; mount --bind /tmp/hosts /etc/hosts; "
            "ip link add docker0 type bridge; ip addr add 172.17.0.1/16 dev docker0; ip link set docker0 up; "
            "ip link add port up master docker0 type veth peer name container; ip link set container up",
            undo="umount /etc/hosts; ip link del port; ip link del docker0",
        )
