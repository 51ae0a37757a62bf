"""Collectives across the hosts of the test cluster."""

import pytest

from harness import BUILD, MUSTER

SUITE = BUILD / "tests" / "bin" / "communicator_test"
SCENARIO = BUILD / "tests" / "bin" / "collective_scenario"
BUCKET_BYTES = 4 << 20


def launch(cluster, *words):
    result = cluster.run("head", MUSTER, *words, timeout=240)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_the_suite_passes_on_hosts_with_unequal_and_interleaved_ranks(cluster):
    result = launch(cluster, "-H", "node1:2,node2:1,node3:2", "--map-by", "node", SUITE, "--gtest_brief=1")
    assert "5 ranks on cpu over shm+gloo, 3 hosts, TCP on eth0" in result.stderr
    assert result.stdout.count("[  PASSED  ]") == 5


@pytest.mark.parametrize(("backend", "copies"), [("auto", 1), ("gloo", 1.5)])
def test_a_host_sends_one_copy_where_a_flat_ring_sends_more(cluster, backend, copies):
    def sent():
        return int(cluster.run("node2", "grep", "eth0", "/proc/net/dev").stdout.split()[9])

    before = sent()
    launch(cluster, "-H", "node1:2,node2:2", SCENARIO, "sum", backend, 120)
    assert (sent() - before) / BUCKET_BYTES == pytest.approx(copies, abs=0.2)


def test_hosts_of_the_same_name_are_not_taken_to_share_memory(cluster):
    twin = ["unshare", "--uts", "sh", "-c", 'hostname twin && exec "$@"', "sh", SCENARIO, "sum"]
    result = launch(cluster, "-H", "node1,node2", *twin, "auto", 120)
    assert result.stdout == "gloo 3 3\n" * 2
    refused = cluster.run("head", MUSTER, "-H", "node1,node2", *twin, "shm", 120)
    assert "cannot use shared memory: rank 1: it is not on the host" in refused.stderr
