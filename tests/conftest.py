import pytest

from testbed.cluster import cluster_of_hosts


@pytest.fixture(scope="session")
def cluster():
    with cluster_of_hosts() as hosts:
        yield hosts


@pytest.fixture(scope="session")
def slurm(cluster):
    """The same cluster with Slurm, whose nodes have four make-believe GPUs each."""
    cluster.script("slurm")
    return cluster
