import contextlib
import sys

import pytest

from loggers.runs import environment, server


@pytest.fixture(scope="session", autouse=True)
def starting_mlflow(request, tmp_path_factory):
    """Gives the server's log, and a way to stop it. It takes long to start, and does so during this folder's
    other tests. With gunicorn it needs fewer packages than with its default."""
    if not any("mlflow" in test.fixturenames for test in request.session.items):
        yield None
        return
    folder = tmp_path_factory.mktemp("mlflow")
    words = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", 0, "--workers", 1]
    words += ["--backend-store-uri", "sqlite:///mlflow.db", "--gunicorn-opts=--no-control-socket"]
    quiet = environment(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    with contextlib.ExitStack() as stack:
        yield stack.enter_context(server(words, folder / "log", cwd=folder, env=quiet)), stack.close
