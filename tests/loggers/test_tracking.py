"""What a real MLflow server holds after a run, whatever has happened to the run or to the network."""

import base64
import json
import re
import ssl
import sys

import pytest

from examples.fashion import metrics, write_subset
from harness import run, wait_until
from loggers.gateway import Gateway
from loggers.runs import PROGRAM, crash, environment, fetch, go_on, paused, train
from trainer.jobs import FASHION, TRAIN, flags


@pytest.fixture(scope="module")
def mlflow(starting_mlflow):
    """The server's address."""
    log, stop = starting_mlflow
    url = wait_until(lambda: re.search(r"Listening at: (\S+) ", log()), "MLflow", 120)[1]
    fetch(f"{url}/api/2.0/mlflow/experiments/get", experiment_id=0)
    yield url
    stop()


class Experiment:
    def __init__(self, url, name):
        self.api = f"{url}/api/2.0/mlflow"
        self.name = name
        self.word = f"mlflow={name}"

    def runs(self):
        known = fetch(f"{self.api}/experiments/search", {"max_results": 100})["experiments"]
        ids = [each["experiment_id"] for each in known if each["name"] == self.name]
        return fetch(f"{self.api}/runs/search", {"experiment_ids": ids}).get("runs", []) if ids else []

    def only_run(self):
        (only,) = self.runs()
        return only

    def status(self):
        return self.only_run()["info"]["status"]

    def entries(self, kind):
        return {each["key"]: each["value"] for each in self.only_run()["data"].get(kind, [])}

    def curve(self, key="value"):
        if not self.runs():
            return []
        found = fetch(
            f"{self.api}/metrics/get-history",
            run_id=self.only_run()["info"]["run_id"],
            metric_key=key,
            max_results=25000,
        )
        return sorted((each["step"], each["value"]) for each in found.get("metrics", []))


@pytest.fixture
def experiment(mlflow, request):
    return Experiment(mlflow, f"{request.node.name} ü 'a' \"b\" &x=1 #% +/?")


@pytest.fixture
def gateway(mlflow):
    with Gateway(mlflow) as proxy:
        yield proxy


def line(first, last, offset=0):
    return [(step, step + offset) for step in range(first, last + 1)]


def warnings(log):
    return re.findall(r"warning: (.*)", log)


def test_a_run_arrives_but_for_the_names_that_are_refused(tmp_path, mlflow, experiment):
    log = train(tmp_path / "run é", experiment.word, "odd", ranks=2, MLFLOW_TRACKING_URI=mlflow + "/")
    info = experiment.only_run()["info"]
    assert (info["status"], info["run_name"]) == ("FINISHED", "run é")
    assert info["start_time"] <= info["end_time"]
    assert f"{mlflow}/#/experiments/{info['experiment_id']}/runs/{info['run_id']}" in log
    assert experiment.curve() == experiment.curve("größe: 1") == line(1, 20)
    assert experiment.curve("final") == [(20, 0)]
    metrics = experiment.entries("metrics")
    assert (str(metrics["nan"]).lower(), metrics["inf"]) == ("nan", -sys.float_info.max)
    assert experiment.entries("params") == {
        "lr": "0.1",
        "batch": "512",
        "nesterov": "true",
        "model": 'résnet "18"',
        "clip": "inf",
        "seed": str(2**63 - 1),
    }
    assert experiment.entries("tags")["owner"] == "a & b"
    assert sorted(re.match(r"MLflow does not take the (.*?'): ", each)[1] for each in warnings(log)) == [
        "metric '../up'",
        "metric 'bad \ufffd byte'",
        "metric 'line break'",
        "metric 'top@5'",
        "param 'lr@start'",
    ]


def test_batches_keep_within_the_limits(tmp_path, gateway, experiment):
    gateway.open()
    words = ["steps=25", "more_metrics=100", "more_params=190"]
    words += ["sigpipe"]  # which the program ignores, and the sending thread must leave at that
    assert not warnings(train(tmp_path, experiment.word, *words, MLFLOW_TRACKING_URI=gateway.url))
    bodies = [each.body for each in gateway.requests if each.path.endswith("log-batch")]
    assert len(bodies) < 15
    assert max(map(len, bodies)) <= 1_000_000
    assert max(len(json.loads(body).get("metrics", [])) for body in bodies) == 1000
    assert max(len(json.loads(body).get("params", [])) for body in bodies) <= 100
    assert len(experiment.entries("params")) == 196
    assert experiment.curve("m99") == line(1, 25)


def test_each_outage_costs_one_warning(tmp_path, gateway, experiment):
    with paused(tmp_path, experiment.word, "wait_at=11", MLFLOW_TRACKING_URI=gateway.url) as job:
        wait_until(lambda: warnings((tmp_path / "log").read_text()), "the warning")
        gateway.open()
        wait_until(lambda: "MLflow has caught up" in (tmp_path / "log").read_text(), "what was queued")
        assert (experiment.curve(), experiment.status()) == (line(1, 10), "RUNNING")
        gateway.fault = lambda request: (401, b"")
        go_on(tmp_path, job)
    first, second = warnings((tmp_path / "log").read_text())
    assert first.startswith(f"cannot log to MLflow at {gateway.url}: ")
    assert "HTTP 401: check MLFLOW_TRACKING_TOKEN" in second


@pytest.mark.parametrize("fault", ["hang", (503, b"busy")], ids=str)
def test_a_server_that_fails_midway_gets_the_rest_from_the_next_job(tmp_path, gateway, experiment, fault):
    gateway.open()
    gateway.fault = lambda request: fault if b'"metrics"' in request.body else None
    words = [experiment.word, "every=10"]
    log = train(tmp_path, *words, "timeout=700", MLFLOW_TRACKING_URI=gateway.url)
    assert len(warnings(log)) == 1
    assert log.count("MLflow is not up to date") == 1

    gateway.fault = lambda request: None
    assert not warnings(train(tmp_path, *words, MLFLOW_TRACKING_URI=gateway.url))
    assert (experiment.curve(), experiment.status()) == (line(1, 20), "FINISHED")


def test_crashes_and_lost_answers_leave_one_run_with_each_step_once(tmp_path, gateway, experiment):
    words = [experiment.word, "every=10"]
    uri = {"MLFLOW_TRACKING_URI": gateway.url}
    crash(tmp_path, *words, "crash_at=5", **uri)  # before the first checkpoint, with the server down
    uri |= {"MUSTER_RESTART_COUNT": "1", "RANK": "0", "WORLD_SIZE": "1"}

    gateway.open()
    gateway.fault = lambda request: "lose the answer" if request.path.endswith("runs/create") else None
    with paused(tmp_path, *words, "wait_at=8", "offset=100", **uri):
        wait_until(experiment.runs, "the run")

    gateway.fault = lambda request: "lose the answer" if b'"metrics"' in request.body else None
    with paused(tmp_path, *words, "wait_at=16", "offset=200", **uri):
        wait_until(lambda: len(experiment.curve()) >= 15, "the steps beyond the checkpoint")

    gateway.fault = lambda request: None
    log = train(tmp_path, *words, "offset=300", "batch=64", **uri)
    assert experiment.curve() == line(1, 4) + line(5, 7, 100) + line(8, 15, 200) + line(16, 20, 300)
    assert "MLflow keeps the values that this run had before, up to step 15" in log
    (warning,) = warnings(log)
    assert warning.startswith("MLflow does not take the param 'batch'")


def test_the_status_says_how_the_last_job_ended(tmp_path, mlflow, experiment):
    words = [experiment.word, "every=10"]
    train(tmp_path, *words, "fail_at=4", status=1, MLFLOW_TRACKING_URI=mlflow)
    assert (experiment.status(), experiment.curve()) == ("FAILED", line(1, 3))
    fetch(f"{experiment.api}/runs/delete", {"run_id": experiment.only_run()["info"]["run_id"]})

    # With no checkpoint, this is another run, which must not get the old values.
    train(tmp_path, *words, "suspend_at=6", "offset=100", MLFLOW_TRACKING_URI=mlflow)
    assert (experiment.status(), experiment.curve()) == ("SCHEDULED", line(1, 6, 100))


def test_a_run_that_was_deleted_is_made_again(tmp_path, mlflow, experiment):
    with paused(tmp_path, experiment.word, "wait_at=6", MLFLOW_TRACKING_URI=mlflow) as job:
        wait_until(lambda: experiment.curve() == line(1, 5), "the first steps")
        fetch(f"{experiment.api}/runs/delete", {"run_id": experiment.only_run()["info"]["run_id"]})
        go_on(tmp_path, job)
    assert experiment.curve() == line(1, 20)


def test_a_password_reaches_a_server_whose_certificate_is_trusted(tmp_path, gateway, experiment):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    words = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    run(*words.split(), "-keyout", key, "-out", certificate).check_returncode()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    gateway.socket = context.wrap_socket(gateway.socket, server_side=True)
    gateway.open()
    variables = {
        "MLFLOW_TRACKING_URI": gateway.url.replace("http", "https"),
        "MLFLOW_TRACKING_USERNAME": "ann",
        "MLFLOW_TRACKING_PASSWORD": "p:ä ss",
    }
    (warning,) = warnings(train(tmp_path, experiment.word, **variables))
    assert "certificate" in warning
    assert not gateway.requests

    train(tmp_path, experiment.word, MLFLOW_TRACKING_SERVER_CERT_PATH=str(certificate), **variables)
    assert experiment.curve() == line(1, 20)
    expected = "Basic " + base64.b64encode("ann:p:ä ss".encode()).decode()
    assert {each.authorization for each in gateway.requests} == {expected}


def test_the_token_follows_no_redirect_and_is_written_nowhere(tmp_path, mlflow, gateway):
    with Gateway(mlflow) as elsewhere:
        elsewhere.open()
        gateway.open()
        gateway.fault = lambda request: (307, b"", {"Location": f"{elsewhere.url}/s3cret"})
        log = train(tmp_path, "mlflow", MLFLOW_TRACKING_URI=gateway.url, MLFLOW_TRACKING_TOKEN="s3cret\r\n")
    assert not elsewhere.requests
    assert {each.authorization for each in gateway.requests} == {"Bearer s3cret"}
    assert f"HTTP 307: a redirect to {elsewhere.url}/*** is not followed" in log
    assert "s3cret" not in log + "".join(file.read_text() for file in (tmp_path / "mlflow").iterdir())


@pytest.mark.parametrize(
    ("uri", "token", "message"),
    [
        ("", "", "no MLflow server is named: set MLFLOW_TRACKING_URI"),
        ("sqlite:///mlflow.db", "", "must be http://HOST"),
        ("http://ann:s3cret@{}", "", "cannot hold a user"),
        ("http://{}", "s3cret\nX-Other: 1", "MLFLOW_TRACKING_TOKEN has a control character"),
    ],
)
def test_wrong_settings_are_refused(tmp_path, gateway, uri, token, message):
    uri = uri.format(gateway.url.removeprefix("http://"))
    log = train(tmp_path, "mlflow", status=64, MLFLOW_TRACKING_URI=uri, MLFLOW_TRACKING_TOKEN=token)
    assert message in log
    assert "s3cret" not in log


def test_two_engines_cannot_log_to_one_folder(tmp_path, gateway):
    refusals = warnings(train(tmp_path, "two_engines", MLFLOW_TRACKING_URI=gateway.url))
    loggers = [re.match(r"another (\w+) writes to .* already", each)[1] for each in refusals]
    assert loggers == ["MetricsLog", "TensorBoard", "Mlflow"]


def test_libcurl_is_not_loaded_at_the_start():
    libraries = run("ldd", PROGRAM).stdout
    assert "libtorch" in libraries
    assert "libcurl" not in libraries


def test_muster_train_sends_its_config_and_curves(tmp_path, mlflow, experiment):
    write_subset(tmp_path, train=8, test=2)
    settings = [f"data.folder={tmp_path}", "data.hold_out=2", "train.epochs=2", "model=mlp"]
    settings += [f"handlers.mlflow.tracking_uri={mlflow}", f"handlers.mlflow.experiment={experiment.name}"]
    words = flags(tmp_path / "run", *settings, "handlers.mlflow.run_name=first")
    result = run(TRAIN, FASHION, *words, env=environment())
    assert result.returncode == 0, result.stderr
    assert (experiment.status(), experiment.only_run()["info"]["run_name"]) == ("FINISHED", "first")
    assert {"optimizer.lr": "0.1", "model.name": "mlp"}.items() <= experiment.entries("params").items()
    assert experiment.curve("val/loss") == [
        (each["step"], each["val/loss"]) for each in metrics(tmp_path / "run")
    ]
