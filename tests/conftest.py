import pytest

from testbed.cluster import cluster_of_hosts


@pytest.fixture(scope="session")
def cluster():
    with cluster_of_hosts() as hosts:
        yield hosts
