import pytest

from chaos.hosts import Hosts
from testbed.cluster import Cluster


@pytest.fixture
def hosts(cluster: Cluster) -> Hosts:
    return Hosts(cluster)
