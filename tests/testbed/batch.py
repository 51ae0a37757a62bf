"""Jobs in the queue of the test cluster's Slurm."""

import re

from harness import MUSTER, ROOT, wait_until

EXAMPLE_SCRIPT = ROOT / "examples" / "launcher" / "train.sbatch"


def salloc(*flags):
    return ["salloc", "--quiet", *flags]


class BatchJob:
    """Submits a script, whose arguments are `words`. The job is cancelled after the test."""

    def __init__(self, remote, *words, flags=(), script=EXAMPLE_SCRIPT, out="out"):
        self.remote = remote
        self.out = remote.folder / out
        env = {"PATH": f"{remote.folder}/bin:{MUSTER.parent}:/usr/bin:/bin"}
        result = remote.finish(
            remote.start_command("sbatch", "--parsable", "-o", out, *flags, script, *words, env=env)
        )
        assert result.returncode == 0, result.stderr
        self.id = result.stdout.strip()
        remote.cleanup.callback(remote.shell, "head", f"scancel {self.id}")

    def record(self, task=""):
        """What `scontrol show job` says. For an array, `task` is such as "_2"."""
        text = self.remote.shell("head", f"scontrol show job {self.id}{task}")
        return dict(re.findall(r"(\w+)=(\S*)", text))

    def await_rest(self, task=""):
        """The record, once the job has ended or is back in the queue."""

        def at_rest():
            record = self.record(task)
            requeued = record["JobState"] == "PENDING" and record["Restarts"] != "0"
            return (requeued or record["JobState"] not in ("PENDING", "RUNNING", "COMPLETING")) and record

        return wait_until(at_rest, "the batch job to end", timeout=90)

    def outcome(self):
        """The exit status and the output of a job that ends for good."""
        record = self.await_rest()
        assert record["JobState"] != "PENDING", self.out.read_text()
        return int(record["ExitCode"].split(":")[0]), self.out.read_text()

    def start_again(self):
        """Waits until the job is requeued, and spares it most of the time for which Slurm then holds it."""
        record = self.await_rest()
        assert record["JobState"] == "PENDING", self.out.read_text()
        # A node takes a start in the second of the last end for a part of that run.
        self.remote.shell("head", f"scontrol update job {self.id} StartTime=now+1")
        wait_until(lambda: self.record()["JobState"] != "PENDING", "the batch job to start again", timeout=60)
