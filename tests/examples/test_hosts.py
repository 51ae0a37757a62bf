"""The example across the hosts of the test cluster."""

import shutil

from examples.fashion import EXAMPLE, outcome
from harness import MUSTER


def test_a_job_on_two_hosts_resumes_exactly(cluster, small_data):
    data = shutil.copytree(small_data, cluster.shared / "fashion-data")

    def train(name, *flags):
        launcher = [MUSTER, "-H", "node1:2,node2", "--max-restarts", 1]
        example = [EXAMPLE, "--output", name, "--data", data, "--global-batch", 16, *flags]
        result = cluster.run("head", *launcher, *example, timeout=180)
        assert result.returncode == 0, result.stderr
        return result.stderr

    assert "3 ranks on cpu over shm+gloo" in train("unbroken")
    log = train("broken", "--crash-at", 8, "--checkpoint-every", 3)
    assert "rank 2 on node2 was killed by SIGKILL" in log
    assert outcome(cluster.shared / "broken") == outcome(cluster.shared / "unbroken")
