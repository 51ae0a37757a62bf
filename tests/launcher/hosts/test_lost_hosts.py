"""Hosts that fall silent, are lost, step in, come and go."""

import json
import time

from harness import AS_SHELL_JOB, PROBE, wait_until

CUT, MEND = "ip link set eth0 down", "ip link set eth0 up"
QUICK_SSH = ("--mca", "plm_rsh_args", "-o ConnectTimeout=2")
# Leaves a mark with its attempt, rank, host and world size, and runs until the file `done` is there.
RANK = """
touch $MUSTER_RESTART_COUNT.$RANK.$(hostname).$WORLD_SIZE
until [ -e done ]; do [ -e fail.$(hostname) ] && exit 1; sleep 0.05; done"""


def end(remote, job):
    (remote.folder / "done").touch()
    result = remote.finish(job)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_the_ranks_of_a_silent_host_are_gone_before_the_job_goes_on_without_it(remote):
    # node2's ranks hold a lock as long as they live, and all hosts share the file.
    script = """
    [ $MUSTER_RESTART_COUNT = 0 ] || flock -n guard true || exit 64
    [ $(hostname) = node2 ] && exec 8>>guard && flock -s 8
    """
    flags = ("-H", "node1:1,node2:2", "--min-ranks", 1, "--host-timeout", 3)
    job = remote.start(*flags, "sh", "-c", script + RANK)
    remote.await_files("0.0.node1.3", "0.1.node2.3", "0.2.node2.3")
    remote.shell("node2", CUT, undo=MEND)
    remote.await_files("1.0.node1.1")
    log = end(remote, job)
    assert "the agent on node2 has been silent for 3 s; restarting (1 of 3)" in log
    assert "the job goes from 3 ranks to 1" in log


def test_a_short_cut_and_ctrl_z_cost_nothing(remote):
    flags = ("-H", "node1,node2", "--host-timeout", 5, "--hang-timeout", 5)
    words = ("touch=up{rank}", "steps-until=done")
    job = remote.start(*flags, PROBE, *words, wrapper=AS_SHELL_JOB)
    remote.await_files("up0", "up1")
    remote.shell("node2", f"{CUT}; sleep 1; {MEND}")  # the cut under test
    remote.signal("head", "muster", "TSTP")
    (pid,) = (pid for pid, name in remote.processes("head").items() if name == "muster")
    wait_until(lambda: "stopped" in remote.shell("head", f"cat /proc/{pid}/status"), "muster to stop")
    time.sleep(6)  # the pause under test: longer than both timeouts
    remote.signal("head", "muster", "CONT")
    assert "attempt" not in end(remote, job)


def test_a_spare_steps_in_for_a_host_that_keeps_failing(remote):
    (remote.folder / "fail.node2").touch()
    job = remote.start("-np", 2, "-H", "node1,node2,node3", "--max-restarts", 5, "sh", "-c", RANK)
    remote.await_files("2.0.node1.2", "2.1.node3.2")
    assert "node2 keeps failing, so it is set aside" in end(remote, job)


def test_a_job_starts_without_a_host_that_is_down_if_enough_are_left(remote):
    remote.shell("node1", CUT, undo=MEND)
    (remote.folder / "done").touch()
    flags = ("-H", "node1,node2,node3", *QUICK_SSH)
    result = remote.run(*flags, "--min-ranks", 2, "sh", "-c", RANK)
    assert result.returncode == 0
    assert "going on without node1, whose agent did not start" in result.stderr
    assert (remote.folder / "0.1.node3.2").exists()
    result = remote.run(*flags, "--min-ranks", 3, "true")
    assert result.returncode == 69
    assert "hold 2 ranks, and the job needs 3" in result.stderr


def test_a_job_grows_and_shrinks_with_its_script_and_loses_no_restart(remote):
    def list_hosts(text):
        (remote.folder / "new").write_text(text)
        (remote.folder / "new").rename(remote.folder / "hosts")

    list_hosts("node1:1\n")
    script = remote.script("discover", "#!/bin/sh\necho >>runs; cat hosts\n")
    flags = ("--discover", script, "--discover-interval", 0.05, "--max-restarts", 0, "--host-timeout", 5)
    job = remote.start(*flags, "--record", "record.json", "sh", "-c", RANK)
    remote.await_files("0.0.node1.1")
    list_hosts("node2:2\nnode1:1\n")
    remote.await_files("1.0.node1.3", "1.2.node2.3")
    (remote.folder / "hosts").unlink()
    runs = remote.folder / "runs"
    before = runs.stat().st_size
    wait_until(lambda: runs.stat().st_size > before + 2, "the script to fail twice")
    list_hosts("node2:2\n")
    remote.await_files("2.1.node2.2")
    wait_until(lambda: not remote.processes("node1"), "node1 to be given back")
    assert end(remote, job).count("the hosts stay as they are") == 1
    attempts = json.loads((remote.folder / "record.json").read_text())["attempts"]
    assert [(a["ranks"], a["outcome"]) for a in attempts] == [
        (1, "resized"),
        (3, "resized"),
        (2, "succeeded"),
    ]
