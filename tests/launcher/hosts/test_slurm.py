"""Jobs inside allocations of a real Slurm."""

import re

import pytest

from harness import MUSTER
from testbed.batch import BatchJob, salloc

pytestmark = pytest.mark.usefixtures("slurm")

WHERE = ("sh", "-c", "echo $RANK $SLURMD_NODENAME $(hostname)")
ON_USR1 = "trap 'touch heard.$RANK' USR1; touch up.$RANK; "
ON_USR1 += "until [ -e go ]; do sleep 0.05; done 2>/dev/null; echo done"


def test_the_example_script_runs_one_rank_for_each_gpu_with_one_srun(remote):
    show = "echo $RANK $(hostname) $CUDA_VISIBLE_DEVICES; [ $RANK != 0 ] || squeue -hs -o %j >steps"
    status, out = BatchJob(remote, "sh", "-c", show).outcome()
    assert status == 0, out
    assert sorted(out.splitlines()) == [f"{rank} node{1 + rank // 4} 0,1,2,3" for rank in range(8)]
    assert sorted((remote.folder / "steps").read_text().split()) == ["batch", "muster"]


def test_a_task_count_gives_the_slots(remote):
    assert remote.lines(*WHERE, wrapper=salloc("-N3", "-n4")) == [
        "0 node1 node1",
        "1 node1 node1",
        "2 node2 node2",
        "3 node3 node3",
    ]


@pytest.mark.parametrize(
    ("request_flags", "visible"),
    [
        ("--ntasks-per-node=2 --gpus-per-task=1 --cpus-per-task=2", ["0,1"] * 4),
        ("--ntasks=3 --gpus-per-task=1", ["0", "0,1", "0,1"]),
        ("--gpus-per-node=3", ["0,1,2"] * 6),
        ("--gpus=8", ["0,1,2,3"] * 8),
        ("--gpus=6", ["0,1"] * 2 + ["0,1,2,3"] * 4),
    ],
)
def test_ranks_see_all_gpus_of_their_node_however_they_were_asked_for(remote, request_flags, visible):
    wrapper = salloc("-N2", *request_flags.split())
    assert remote.lines("printenv", "CUDA_VISIBLE_DEVICES", wrapper=wrapper) == visible


def test_site_flags_reach_srun_and_its_complaint_reaches_the_user(remote):
    steps = remote.lines(
        "--srun-args", "--job-name='my step'", "squeue", "-hs", "-o", "%j", wrapper=salloc("-N2", "-n2")
    )
    assert steps == ["my step"] * 2
    result = remote.run("--srun-args", "--no-such-flag", "true", wrapper=salloc("-N2"))
    assert result.returncode == 69
    assert "the agent on node1, node2 did not start; srun exited" in result.stderr
    assert "--no-such-flag" in result.stderr


def test_srun_in_front_never_runs_several_copies(remote):
    several = remote.run("hostname", wrapper=["srun", "-N2", "-n4"])
    assert (several.returncode, several.stdout) == (64, "")
    assert several.stderr.count("muster: ") == 1
    assert remote.lines("printenv", "RANK", wrapper=["srun", "--gres=gpu:3"]) == ["0", "1", "2"]


def test_all_nodes_are_checked_before_any_rank_starts(remote):
    remote.shell("head", f"cp {MUSTER} /tmp/muster", undo="rm /tmp/muster")
    remote.shell("node1", f"cp {MUSTER} /tmp/muster", undo="rm /tmp/muster")
    result = remote.finish(remote.start_command(*salloc("-N3", "-n3"), "/tmp/muster", "./train"))
    assert result.returncode == 69
    assert re.search(r"the agent on node[23], node[23] is not installed", result.stderr), result.stderr
    assert "cannot start on node1: program './train' was not found" in result.stderr


@pytest.mark.parametrize("target", ["steps", "batch", "agents alone"])
def test_the_warning_signal_reaches_every_rank_and_ends_no_agent(remote, target):
    job = BatchJob(remote, "sh", "-c", ON_USR1)
    remote.await_files(*(f"up.{rank}" for rank in range(8)))
    if target == "agents alone":  # as under Slurm's cgroup tracking
        for node in ("node1", "node2"):
            remote.signal(node, "muster-keeper", "USR1")
    else:
        remote.shell("head", f"scancel --signal=USR1 {'--batch' if target == 'batch' else ''} {job.id}")
    remote.await_files(*(f"heard.{rank}" for rank in range(8)))
    (remote.folder / "go").touch()
    assert job.outcome() == (0, "done\n" * 8)


def test_a_stranger_at_the_port_gets_nothing_and_keeps_nobody_waiting(remote):
    call = "exec 3<>/dev/tcp/head/20000 4<>/dev/tcp/head/20000; "
    call += "printf %083d 7 >&3; timeout 1 cat <&3 >heard; true"
    srun = remote.script("bin/srun", f'#!/bin/bash\n{call}\nexec /usr/bin/srun "$@"\n')
    wrapper = [*salloc("-N2", "-n2"), "env", f"PATH={srun.parent}:/usr/bin:/bin"]
    assert remote.lines("--port-range", "20000-20001", "hostname", wrapper=wrapper) == ["node1", "node2"]
    assert re.fullmatch(r"[0-9a-f]{64}", (remote.folder / "heard").read_text()), "the public key, and no more"


def test_a_node_whose_agent_dies_at_the_start_is_named_with_slurms_words(remote):
    stand_in = remote.script(
        "bin/muster", f'#!/bin/sh\n[ $(hostname) = node2 ] && exit 7\nexec {MUSTER} "$@"\n'
    )
    result = remote.run("--prefix", stand_in.parent.parent, "true", wrapper=salloc("-N2", "-n2"))
    assert result.returncode == 69
    assert re.search(r"the agent on node2 did not start: .*Exited with exit code 7", result.stderr), (
        result.stderr
    )


@pytest.mark.parametrize("target", ["job", "step", "agents alone"])
def test_scancel_leaves_time_to_save_below_a_wrapper_and_restarts_nothing(remote, target):
    save = 'trap "" TERM; sleep 3; touch saved.$RANK; exit 0'  # longer than ranks get after a crash
    program = f"trap '{save}' TERM; touch up.$RANK; while :; do sleep 0.05; done"
    job = BatchJob(remote, "--max-restarts", 1, "sh", "-c", 'sh -c "$0"; echo not reached', program)
    remote.await_files(*(f"up.{rank}" for rank in range(8)))
    if target == "agents alone":  # as under Slurm's cgroup tracking
        remote.signal("node2", "muster-keeper", "TERM")
    else:
        remote.shell("head", f"scancel {job.id}" if target == "job" else f"scancel --signal=TERM {job.id}.0")
    remote.await_files(*(f"saved.{rank}" for rank in range(8)))
    status, out = job.outcome()
    assert status == 143, out
    assert "restarting" not in out
