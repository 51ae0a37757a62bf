"""The example as a batch job of a real Slurm."""

import shutil

from examples.fashion import EXAMPLE, outcome
from harness import wait_until
from testbed.batch import BatchJob


def test_a_job_that_is_warned_and_requeued_ends_as_an_unbroken_one_does(slurm, remote, small_data):
    data = shutil.copytree(small_data, remote.folder / "data")
    # Each host of the cluster takes all of the machine's cores for its own.
    example = [
        "-x",
        "OMP_NUM_THREADS=1",
        EXAMPLE,
        "--data",
        data,
        "--global-batch",
        16,
        "--epochs",
        20,
        "--output",
    ]
    job = BatchJob(remote, *example, "broken", flags=["--ntasks=2", "--gres=none"])
    log = remote.folder / "broken" / "train.log"
    wait_until(lambda: log.exists() and "epoch 1" in log.read_text(), "the first epoch", timeout=90)
    remote.shell("head", f"scancel --signal=USR1 --batch {job.id}; scancel --signal=USR1 {job.id}")
    job.start_again()
    remote.lines("-H", "node1,node2", *example, "unbroken")

    status, out = job.outcome()
    assert status == 0, out
    before, _, after = out.partition(f"muster: requeued Slurm job {job.id}\n")
    assert "got SIGUSR1" in before
    assert "resumed from" in after
    assert outcome(remote.folder / "broken") == outcome(remote.folder / "unbroken")
