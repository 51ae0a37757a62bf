"""Output, input, signals and failures of a job on several hosts, over ssh and under Slurm alike."""

import random
import re
import select
import subprocess
import time

import pytest

from harness import read_ready, wait_until

# Ranks with descendants that leave their session and ignore polite signals.
CLINGING = "setsid sh -c 'trap \"\" TERM INT HUP; exec sleep 600' & touch up.$RANK; wait"


@pytest.fixture(params=["ssh", "slurm"])
def job(request, remote):
    """Starts a shell script as two ranks on node1 and two on node2."""
    flags, wrapper = ["-H", "node1:2,node2:2"], []
    if request.param == "slurm":
        request.getfixturevalue("slurm")
        flags, wrapper = [], ["salloc", "--quiet", "--nodelist=node1,node2", "--ntasks-per-node=2"]
    return lambda script, *more, **options: remote.start(
        *flags, *more, "sh", "-c", script, wrapper=wrapper, **options
    )


def await_ranks(remote):
    remote.await_files(*(f"up.{rank}" for rank in range(4)))


def test_a_slow_reader_gets_every_line_whole_and_under_the_right_name(remote, job):
    process = job("seq -f $RANK:%g 100000", "--tag-output", text=False, bufsize=0)
    chunks = []
    while select.select([process.stdout], [], [], 60)[0] and (chunk := process.stdout.read(1 << 15)):
        chunks.append(chunk)
        time.sleep(0.005)  # the slowness under test
    assert process.wait(timeout=30) == 0
    lines = b"".join(chunks).decode().splitlines()
    assert len(lines) == 400_000
    for rank in range(4):
        own = [line for line in lines if line.startswith(f"[1,{rank}]")]
        assert own == [f"[1,{rank}]<stdout>:{rank}:{n}" for n in range(1, 100_001)]


def test_stdin_reaches_the_chosen_rank_whole(remote, job):
    data = random.Random(1).randbytes(5_000_000)
    result = remote.finish(job("cat >in.$RANK", "--stdin", 2, stdin=subprocess.PIPE, text=False), data)
    assert result.returncode == 0
    assert [
        (remote.folder / f"in.{rank}").read_bytes() == (data if rank == 2 else b"") for rank in range(4)
    ] == [True] * 4


def test_a_progress_bar_is_live(remote, job):
    process = job(
        r"[ $RANK != 3 ] || printf '\r50%%'; until [ -e go ]; do sleep 0.05; done", text=False, bufsize=0
    )
    assert wait_until(lambda: read_ready(process.stdout), "the bar") == b"\r50%"
    (remote.folder / "go").touch()
    assert remote.finish(process).returncode == 0


def test_the_report_leads_with_the_first_cause(remote, job):
    script = """
        trap 'echo peer gone >&2; exit 1' TERM; touch up.$RANK
        until [ $(ls up.* | wc -l) = 4 ]; do sleep 0.05; done
        [ $RANK != 3 ] || { echo out of memory >&2; kill -SEGV $$; }
        sleep 600 & wait"""
    result = remote.finish(job(script))
    assert result.returncode == 139
    report = [line for line in result.stderr.splitlines() if line.startswith("muster:")]
    assert report[0] == "muster: rank 3 on node2 was killed by SIGSEGV"
    assert any("out of memory" in line for line in result.stderr.splitlines()[-2:])


@pytest.mark.parametrize(("signal", "status"), [("TERM", 143), ("INT", 130)])
def test_every_rank_gets_its_grace_to_save(remote, job, signal, status):
    save = "touch saving.$RANK; until [ -e go ]; do sleep 0.05; done; echo saved $RANK; exit 0"
    process = job(f"trap '{save}' {signal}; touch up.$RANK; while :; do sleep 0.05; done")
    await_ranks(remote)
    remote.signal("head", "muster", signal)
    remote.await_files(*(f"saving.{rank}" for rank in range(4)))
    (remote.folder / "go").touch()
    result = remote.finish(process)
    assert (result.returncode, sorted(result.stdout.splitlines())) == (
        status,
        [f"saved {rank}" for rank in range(4)],
    )


def test_a_second_ctrl_c_to_the_whole_process_group_ends_the_job_at_once(remote):
    script = "trap 'touch heard.$RANK' INT; " + CLINGING + "; sleep 600"
    process = remote.start(
        "-H", "node1:2,node2:2", "--grace", 600, "sh", "-c", script, wrapper=["setsid", "-w"]
    )
    await_ranks(remote)
    (pid,) = (pid for pid, name in remote.processes("head").items() if name == "muster")
    remote.shell("head", f"kill -s INT -- -{pid}")
    remote.await_files(*(f"heard.{rank}" for rank in range(4)))
    remote.shell("head", f"kill -s INT -- -{pid}")
    assert remote.finish(process).returncode == 130


def test_user_signals_reach_every_rank_exactly_once(remote, job):
    traps = "trap 'echo one $RANK; touch one.$RANK' USR1; trap 'echo two $RANK; exit 0' USR2"
    process = job(f"{traps}; touch up.$RANK; while :; do sleep 0.05; done 2>/dev/null")
    await_ranks(remote)
    remote.signal("head", "muster", "USR1")
    remote.await_files(*(f"one.{rank}" for rank in range(4)))
    remote.signal("head", "muster", "USR2")
    lines = sorted(remote.finish(process).stdout.splitlines())
    assert lines == [f"{word} {rank}" for word in ("one", "two") for rank in range(4)]


@pytest.mark.parametrize(
    ("host", "name"), [("head", "muster"), ("node2", "muster-keeper"), ("node2", "muster-worker")]
)
def test_sigkill_leaves_no_orphan(remote, job, host, name):
    process = job(CLINGING)
    await_ranks(remote)
    assert list(remote.processes("node2").values()).count("sleep") == 2
    remote.signal(host, name, "KILL")
    remote.await_no_process()
    result = remote.finish(process)
    if name != "muster":
        assert result.returncode == 69
        assert re.search("muster: the agent on node2 was (lost|killed by SIGKILL)", result.stderr)
        assert "ssh was killed" not in result.stderr


def test_a_lost_agent_is_replaced_for_a_restart(remote, job):
    process = job(f"[ $MUSTER_RESTART_COUNT = 0 ] || exec hostname; {CLINGING}", "--max-restarts", 1)
    await_ranks(remote)
    remote.signal("node1", "muster-worker", "KILL")
    result = remote.finish(process)
    assert (result.returncode, sorted(result.stdout.split())) == (0, ["node1"] * 2 + ["node2"] * 2), (
        result.stderr
    )


def test_neither_secret_nor_environment_is_in_a_command_line_or_on_the_wire(remote, job):
    tcpdump = "tcpdump -Z root --immediate-mode -U -i br0 -w $0/wire >/dev/null 2>$0/tcpdump.log"
    remote.shell("head", f"{tcpdump} & echo $! >$0/tcpdump.pid", undo="kill $(cat $0/tcpdump.pid)")
    remote.await_files("wire")
    script = "echo $PMIX_NAMESPACE >secret.$RANK; echo $TOKEN; cat /proc/[0-9]*/cmdline >commands.$RANK; true"
    result = remote.finish(job(script, env={"TOKEN": "hunter2-" * 4}))
    remote.shell("head", "bash -c 'echo the-end-mark >/dev/udp/node1/9'")
    wait_until(lambda: b"the-end-mark" in (remote.folder / "wire").read_bytes(), "the capture to catch up")
    assert result.stdout.split() == ["hunter2-" * 4] * 4
    secret = (remote.folder / "secret.0").read_bytes().strip()
    assert re.fullmatch(rb"muster-[0-9a-f]{32}", secret)
    for name in ("wire", "commands.0", "commands.3"):
        seen = (remote.folder / name).read_bytes()
        assert len(seen) > 500
        assert (b"hunter2" in seen, secret in seen) == (False, False), name
