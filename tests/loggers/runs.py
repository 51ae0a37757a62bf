"""Starts logged_run, and the servers that read what it logs."""

import contextlib
import json
import os
import signal
import subprocess
import urllib.parse
import urllib.request

from harness import BUILD, MUSTER, run, wait_until

PROGRAM = BUILD / "tests" / "bin" / "logged_run"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def environment(**variables):
    """Without the settings of whoever runs the tests, so that nothing reaches their server or proxy."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    return own | {"no_proxy": "*"} | variables


def command(folder, words, ranks=None):
    launcher = [MUSTER, "-np", ranks] if ranks else []
    return [str(word) for word in (*launcher, PROGRAM, folder, *words)]


def train(folder, *words, ranks=None, status=0, **variables):
    """Returns the log."""
    result = run(*command(folder, words, ranks), env=environment(**variables), errors="replace")
    assert result.returncode == status, result.stderr
    return result.stderr


def crash(folder, *words, **variables):
    return train(folder, *words, status=-signal.SIGKILL, **variables)


@contextlib.contextmanager
def paused(folder, *words, **variables):
    """A run that stands at its `wait_at`. Its log is `folder`/log."""
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command(folder, words), stderr=log, env=environment(**variables)) as job,
    ):
        try:
            wait_until((folder / "waiting").exists, "the run to reach its pause")
            yield job
        finally:
            job.kill()


def go_on(folder, job):
    (folder / "waiting").unlink()
    assert job.wait(timeout=60) == 0


@contextlib.contextmanager
def server(words, log, **options):
    """Runs a server, and ends it with all the processes that it has started."""
    with log.open("w") as output:
        process = subprocess.Popen(
            [str(word) for word in words], stdout=output, stderr=output, start_new_session=True, **options
        )

    def log_so_far():
        assert process.poll() is None, log.read_text()
        return log.read_text()

    try:
        yield log_so_far
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def fetch(url, body=None, **query):
    request = urllib.request.Request(
        f"{url}?{urllib.parse.urlencode(query)}",
        data=None if body is None else json.dumps(body).encode(),
        headers={"Content-Type": "application/json"},
    )
    with DIRECT.open(request, timeout=60) as answer:
        content = answer.read()
    return json.loads(content) if "json" in answer.headers["Content-Type"] else content
