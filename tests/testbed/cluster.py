"""A cluster on one machine, for pytest: see testbed.sh."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import ROOT, run

SCRIPT = Path(__file__).with_name("testbed.sh")
NODES = ["node1", "node2", "node3"]


class Cluster:
    """The hosts `head` and NODES, with sshd. `shared` is a folder that all of them see."""

    def __init__(self, state):
        self.state = state
        self.shared = state / "scratch"
        self.environment = os.environ | {"TESTBED_DIR": str(state), "TESTBED_SHARE": str(ROOT)}

    def script(self, *words):
        result = run(SCRIPT, *words, env=self.environment, cwd="/", timeout=120)
        assert result.returncode == 0, result.stderr

    def run(self, host, *words, **options):
        """Runs a command on a host, in a clean environment."""
        return run(SCRIPT, "exec", host, *words, env=self.environment, **{"cwd": self.shared} | options)

    def start(self, host, *words, **options):
        """Starts it in the background. To signal it, run `kill` on the host."""
        command = [word if isinstance(word, bytes) else str(word) for word in (SCRIPT, "exec", host, *words)]
        return subprocess.Popen(command, env=self.environment, **{"cwd": self.shared} | options)


@contextlib.contextmanager
def cluster_of_hosts():
    trial = run("unshare", "--net", "--uts", "--mount", "--ipc", "--pid", "--fork", "true")
    if trial.returncode != 0 and not os.environ.get("CI"):
        pytest.skip(f"the test cluster needs root, to make namespaces: {trial.stderr.strip()}")
    assert trial.returncode == 0, trial.stderr
    with tempfile.TemporaryDirectory(prefix="muster-testbed-", dir="/tmp") as folder:
        cluster = Cluster(Path(folder) / "state")
        try:
            cluster.script("up", len(NODES))
            yield cluster
        finally:
            cluster.script("down")
