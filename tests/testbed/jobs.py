"""Runs jobs on the test cluster, and checks afterwards that none of their processes is left."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from harness import MUSTER, wait_until
from testbed.cluster import NODES

# Prints the id and name of each process on a host that was started in the folder $0, or that is an agent.
LIST_PROCESSES = """
for p in /proc/[0-9]*; do
  { read -r name <$p/comm; } 2>/dev/null && [ -e $p/cwd ] || continue
  case $name in muster*) ;; *) [ $p/cwd -ef "$0" ] || continue ;; esac
  echo ${p#/proc/} $name
done
"""


class RemoteJobs:
    """Starts commands on `head`, in a folder that all hosts share."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.folder = Path(tempfile.mkdtemp(dir=cluster.shared))
        self.cleanup = contextlib.ExitStack()

    def start_command(self, *words, env=None, **options):
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
        }
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        process = self.cluster.start("head", "env", *variables, *words, cwd=self.folder, **pipes | options)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def start(self, *words, wrapper=(), **options):
        return self.start_command(*wrapper, MUSTER, *words, **options)

    def finish(self, process, input=None):
        out, err = process.communicate(input, timeout=120)
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def run(self, *words, input=None, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        return self.finish(self.start(*words, **options), input)

    def lines(self, *words, **options):
        """The sorted output of a job that succeeds."""
        result = self.run(*words, **options)
        assert result.returncode == 0, result.stderr
        return sorted(result.stdout.splitlines())

    def shell(self, host, script, undo=None):
        """Runs a script on a host now, and `undo` there after the test."""
        result = self.cluster.run(host, "sh", "-ec", script, self.folder, cwd="/")
        assert result.returncode == 0, result.stderr
        if undo:
            self.cleanup.callback(self.shell, host, undo)
        return result.stdout

    def script(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def await_files(self, *names):
        wait_until(
            lambda: all((self.folder / name).exists() for name in names), f"the files {names}", timeout=60
        )

    def processes(self, host):
        return dict(line.split(maxsplit=1) for line in self.shell(host, LIST_PROCESSES).splitlines())

    def signal(self, host, name, signal):
        (pid,) = (pid for pid, found in self.processes(host).items() if found == name)
        self.shell(host, f"kill -s {signal} {pid}")

    def await_no_process(self):
        wait_until(
            lambda: not any(map(self.processes, ["head", *NODES])), "the job's processes to end", timeout=5
        )


@contextlib.contextmanager
def remote_jobs(cluster):
    jobs = RemoteJobs(cluster)
    with jobs.cleanup:
        try:
            yield jobs
            jobs.await_no_process()
        finally:
            for host in ["head", *NODES]:
                cluster.run(host, "sh", "-c", 'kill -s KILL "$@"', "sh", *jobs.processes(host))
