"""The test cluster as seen from outside: its processes, its links and what is left on it."""

import contextlib
import os
import signal
from dataclasses import dataclass
from pathlib import Path

from testbed.cluster import NODES, Cluster

HOSTS = ["head", *NODES]
KEEPER = "muster-keeper"
WORKER = "muster-worker"
# How to cut a link at the bridge, and how to mend it. Its host notices only the second.
CUTS = {"silently": ("nomaster", "master br0"), "with its carrier": ("down", "up")}


def read_stat(pid: int) -> tuple[str, list[str]]:
    """A process's name, and the fields of its `stat` from its state on."""
    head, _, rest = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
    return head.partition("(")[2], rest.split()


@dataclass(frozen=True)
class Process:
    host: str
    name: str
    pid: int
    parent: int
    started: str

    @classmethod
    def of(cls, pid: int, host: str) -> "Process":
        name, fields = read_stat(pid)
        return cls(host, name, pid, parent=int(fields[1]), started=fields[19])

    def state(self) -> str | None:
        """Its letter in `ps`, unless it has ended."""
        with contextlib.suppress(OSError):
            fields = read_stat(self.pid)[1]
            if fields[19] == self.started and fields[0] not in "ZX":
                return fields[0]
        return None

    def is_frozen(self) -> bool:
        """Its threads stop one by one."""
        threads = Path(f"/proc/{self.pid}/task").iterdir()
        with contextlib.suppress(OSError):
            return all(read_stat(int(thread.name))[1][0] == "T" for thread in threads)
        return False

    def signal(self, number: int) -> bool:
        """Returns whether it was there to get it."""
        with contextlib.suppress(ProcessLookupError):
            if self.state():
                os.kill(self.pid, number)
                return True
        return False

    def variables(self) -> dict[str, str]:
        """Those that it was started with."""
        with contextlib.suppress(OSError):
            entries = Path(f"/proc/{self.pid}/environ").read_text().split("\0")
            return dict(entry.split("=", 1) for entry in entries if "=" in entry)
        return {}


class Hosts:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.inits = {host: int((cluster.state / "pid" / host).read_text()) for host in HOSTS}
        self.namespaces = {Path(f"/proc/{pid}/ns/pid").readlink(): host for host, pid in self.inits.items()}
        self.residents = set(self.processes_but(set()))
        self.furniture = set(self.temporary_files())

    def path(self, host: str, path: Path | str) -> Path:
        """How to reach a host's file from outside."""
        return Path(f"/proc/{self.inits[host]}/root{path}")

    def processes_but(self, known: set[Process]) -> list[Process]:
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if host := self.namespaces.get((entry / "ns" / "pid").readlink()):
                    found.append(Process.of(int(entry.name), host))
        return [process for process in found if process not in known and process.state()]

    def processes(self) -> list[Process]:
        """All that are new. A session of sshd may outlast a cut link, and is none of a job's."""
        return [process for process in self.processes_but(self.residents) if process.name != "sshd"]

    def temporary_files(self) -> list[str]:
        return [
            f"{host}:{folder}/{entry.name}"
            for host in HOSTS
            for folder in ("/dev/shm", "/tmp")
            for entry in self.path(host, folder).iterdir()
        ]

    def leftovers(self) -> list[str]:
        processes = [f"{process.name} on {process.host}" for process in self.processes()]
        return processes + [file for file in self.temporary_files() if file not in self.furniture]

    def set_link(self, host: str, setting: str) -> None:
        result = self.cluster.run("head", "ip", "link", "set", f"to-{host}", *setting.split())
        assert result.returncode == 0, result.stderr

    def forget_cuts(self) -> None:
        """For up to 3 s after a cut, ARP still fails new connections."""
        for host in HOSTS:
            assert self.cluster.run(host, "ip", "neighbour", "flush", "all").returncode == 0

    def restore(self) -> None:
        """Undoes what a run that has failed may have left."""
        for process in self.processes():
            process.signal(signal.SIGKILL)
        for host in NODES:
            self.set_link(host, "up master br0")
