"""A rank 0 that was frozen in the midst of a save, and wakes up after the next attempt has begun."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from signal import SIGCONT, SIGSTOP

import pytest

from chaos.hosts import KEEPER, WORKER, Hosts, Process
from chaos.job import running
from chaos.recipe import Recipe, write_data
from chaos.record import Blow
from chaos.run_folder import RunFolder
from examples.fashion import outcome
from harness import run, wait_until
from testbed.cluster import Cluster

RECIPE = Recipe(8, "-H node1,node2 --min-ranks 1", shards=2, checkpoint_every=1, keep=1, hang_timeout=0)


@pytest.fixture(scope="module")
def data(cluster: Cluster) -> Path:
    write_data(cluster.shared / "thaw-data")
    return cluster.shared / "thaw-data"


@pytest.fixture(scope="module")
def unbroken(data: Path, tmp_path_factory: pytest.TempPathFactory) -> tuple[bytes, str]:
    output = tmp_path_factory.mktemp("unbroken")
    result = run(*RECIPE.unbroken().program(data, output))
    assert result.returncode == 0, result.stderr
    return outcome(output)


def freeze_in_a_save(rank0: Process, folder: RunFolder) -> None:
    wait_until(folder.newest_checkpoint, "a first checkpoint", timeout=90)
    while True:
        assert folder.await_save(lambda: not rank0.state(), seconds=90), "no save was caught"
        rank0.signal(SIGSTOP)
        wait_until(rank0.is_frozen, "rank 0 to stop")
        if folder.is_saving():
            return
        rank0.signal(SIGCONT)


def checkpoints_in(folder: RunFolder) -> dict[Path, bytes]:
    return {file: file.read_bytes() for file in folder.checkpoints.glob("step-*/*")}


def test_frozen_with_its_agent_while_the_job_goes_on_elsewhere(
    hosts: Hosts, data: Path, unbroken: tuple[bytes, str]
) -> None:
    with running(hosts, RECIPE, data, hosts.cluster.shared / "thaw-logs") as job:
        job.wait_for(lambda: len(job.ranks()) == 2, "the ranks")
        rank0 = job.ranks()[0].process
        agent = [each for each in hosts.processes() if each.host == "node1" and each.name in (KEEPER, WORKER)]
        freeze_in_a_save(rank0, job.folder)
        for process in agent:
            process.signal(SIGSTOP)
        job.blows.append(
            Blow("SIGSTOP", "a frozen host", "saving", "failed: the agent on node1 has been silent", True)
        )

        job.await_recovery()
        (successor,) = [rank.process for rank in job.ranks() if rank.process.host == "node2"]
        successor.signal(SIGSTOP)  # or its own saves would cover up any harm
        wait_until(successor.is_frozen, "the new rank 0 to stop")
        before = checkpoints_in(job.folder)
        for process in [rank0, *agent]:
            assert process.signal(SIGCONT)
        wait_until(lambda: not rank0.state(), "the thawed rank to end")
        assert checkpoints_in(job.folder) == before
        successor.signal(SIGCONT)

        job.finish()
        assert outcome(job.folder.path) == unbroken
        assert not job.folder.litter()
        wait_until(lambda: not hosts.leftovers(), "the hosts to be clean")


@contextlib.contextmanager
def attempt(number: int, data: Path, output: Path) -> Iterator[tuple[subprocess.Popen[str], Process]]:
    command = [str(word) for word in RECIPE.program(data, output)]
    variables = os.environ | {"RANK": "0", "WORLD_SIZE": "1", "TORCHELASTIC_RUN_ID": "thaw"}
    variables["MUSTER_RESTART_COUNT"] = str(number)
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as child:
        try:
            yield child, Process.of(child.pid, "")
        finally:
            child.kill()


def test_the_folder_alone_keeps_it_out(data: Path, unbroken: tuple[bytes, str], tmp_path: Path) -> None:
    """Without an agent there is no lease, so this one does try to finish its save and to prune."""
    folder = RunFolder(tmp_path)
    with attempt(0, data, tmp_path) as (old_child, old):
        freeze_in_a_save(old, folder)
        with attempt(1, data, tmp_path) as (new_child, new):
            wait_until(lambda: not (folder.checkpoints / ".writers/generation-1").exists(), "a new claim", 90)
            new.signal(SIGSTOP)
            wait_until(new.is_frozen, "the new rank 0 to stop")
            before = checkpoints_in(folder)
            old.signal(SIGCONT)
            assert "has been taken over by a later attempt" in old_child.communicate(timeout=90)[1]
            assert old_child.returncode == 1
            assert checkpoints_in(folder) == before != {}
            new.signal(SIGCONT)
            assert "resumed from" in new_child.communicate(timeout=90)[1]
            assert new_child.returncode == 0
    assert outcome(tmp_path) == unbroken
