"""Whole jobs of muster-train, made small."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from any_launcher.launchers import MPI, MPIRUN, SRUN, TORCHRUN
from examples.fashion import metrics, outcome, write_subset
from harness import BUILD, MUSTER, ROOT, run
from harness import PROBE as RANK_PROBE
from trainer.jobs import FASHION, PROBE, TRAIN, attempt, flags, refusal, train, write_config

TRAINER = ROOT / "runtime" / "trainer"
CIFAR = FASHION.with_name("cifar10_resnet18.toml")


def steps_with(name, output):
    return [line["step"] for line in metrics(output) if name in line]


@pytest.fixture(scope="module")
def unbroken(small, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken")
    train(FASHION, output, *small, ranks=2)
    return output


def test_what_a_job_leaves(unbroken):
    left = {path.name for path in unbroken.iterdir()}
    assert {"best", "checkpoints", "effective-config.toml", "final.safetensors", "train.log"} <= left
    assert any(b"optimizer.lr" in path.read_bytes() for path in unbroken.rglob("*tfevents*"))
    assert steps_with("val/accuracy", unbroken) == [4, 8, 12]
    assert steps_with("test/accuracy", unbroken) == [12]
    lines = metrics(unbroken)
    assert json.loads((unbroken / "test.json").read_text())["accuracy"] == lines[-1]["test/accuracy"]
    rising, falling = [n / 4 for n in range(4)], [1 - n / 8 for n in range(8)]
    assert [line["train/lr"] for line in lines] == pytest.approx([0.02 * part for part in rising + falling])
    assert lines[-2]["train/loss"] < lines[0]["train/loss"]


def test_a_crash_and_instalments_change_no_byte(tmp_path, small, unbroken):
    settings = [*small, "train.epochs_per_job=2", "handlers.checkpoint.every=3", "handlers.crash.step=7"]
    assert "resumed from" in train(FASHION, tmp_path, *settings, program=PROBE, ranks=2)
    assert metrics(tmp_path)[-1]["step"] == 8
    assert not (tmp_path / "final.safetensors").exists()
    first = (tmp_path / "effective-config.toml").read_text()
    log = train(unbroken / "effective-config.toml", tmp_path, ranks=2)
    assert "handlers.checkpoint.every was 3 and is now 0; the new value holds" in log
    assert "train.epochs_per_job was 2 and is now not set" in log
    assert outcome(tmp_path) == outcome(unbroken)
    assert (tmp_path / "effective-config.1.toml").read_text() == first


def test_a_standby_takes_over_and_changes_no_byte(tmp_path, small, unbroken):
    script = f"""
    [ -z "$MUSTER_STANDBY" ] || {{ echo standby used; touch "$0/up$RANK"; exec "$@"; }}
    exec {RANK_PROBE} steps-until="$0/up0" steps-until="$0/up1" exit=1"""
    job = [TRAIN, FASHION, *flags(tmp_path / "run", *small)]
    result = run(MUSTER, "-np", 2, "-x", "OMP_NUM_THREADS=1", "--standby", "sh", "-c", script, tmp_path, *job)
    assert (result.returncode, result.stdout) == (0, "standby used\n" * 2), result.stderr
    assert outcome(tmp_path / "run") == outcome(unbroken)


@pytest.mark.parametrize(
    ("limit", "step"), [("train.epochs_per_job=1", 4), ("handlers.time_limit.hours_per_job=1e-9", 1)]
)
def test_a_restart_after_an_instalment_does_not_run_another(tmp_path, small, limit, step):
    fails_at_first = ["sh", "-c", '"$@" && [ $MUSTER_RESTART_COUNT = 1 ]', "sh"]
    job = [TRAIN, FASHION, *flags(tmp_path, *small, limit)]
    result = run(MUSTER, "-np", 1, "--max-restarts", 1, *fails_at_first, *job)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count(f"suspending the run at step {step}:") == 2
    assert metrics(tmp_path)[-1]["step"] == step


def test_a_start_from_another_runs_checkpoint_goes_on_as_that_run_did(tmp_path, small, unbroken):
    source = shutil.copytree(unbroken / "checkpoints" / "step-4", tmp_path / "source")
    settings = [*small, f"start.checkpoint={source}", "train.epochs_per_job=1"]
    train(FASHION, tmp_path / "new", *settings, ranks=2)
    shutil.rmtree(source)  # from now on the run's own checkpoint counts
    train(FASHION, tmp_path / "new", *settings, ranks=2)
    assert outcome(tmp_path / "new")[0] == outcome(unbroken)[0]
    assert metrics(tmp_path / "new") == metrics(unbroken)[4:]


def test_such_a_start_waits_for_no_pipe_in_place_of_a_file(tmp_path, small, unbroken):
    source = shutil.copytree(unbroken / "checkpoints" / "step-4", tmp_path / "source")
    (source / "model.safetensors").unlink()
    os.mkfifo(source / "model.safetensors")
    message = refusal(FASHION, tmp_path / "new", *small, f"start.checkpoint={source}")
    assert "model.safetensors is not a regular file" in message


def test_with_another_batch_such_a_start_keeps_the_epoch_and_takes_the_new_rate(tmp_path, small, unbroken):
    settings = [
        *small,
        f"start.checkpoint={unbroken}",
        "batch.global=25",
        "optimizer.lr=0.003",
        "schedule=constant",
    ]
    assert "at the end of epoch 3, which leaves nothing to do" in refusal(FASHION, tmp_path, *settings)
    train(FASHION, tmp_path, *settings, "train.epochs=4")
    lines = [(line["step"], line["epoch"], line["train/lr"]) for line in metrics(tmp_path)]
    assert lines == [(7, 4, 0.003), (8, 4, 0.003)]


@pytest.mark.parametrize(
    ("launcher", "backend"),
    [
        ([MUSTER, "-H", "node1,node2"], "gloo"),
        # The ranks meet twice through PMIx, for the config and for the World, before MPI starts.
        ([*MPIRUN, "-H", "node1,node2", "env", f"LD_LIBRARY_PATH={MPI / 'lib'}"], "mpi"),
        ([*SRUN, "-w", "node1,node2", "-n2"], "gloo"),
        (["ssh", "node1", *TORCHRUN, "--nproc-per-node=2"], "gloo"),
    ],
    ids=["muster", "mpirun", "srun", "torchrun"],
)
def test_only_the_host_of_rank_0_needs_the_file(slurm, remote, launcher, backend):
    write_subset(remote.folder, train=8, test=2)
    remote.shell("node1", f"cp {FASHION} /tmp/job.toml", undo="rm /tmp/job.toml")
    settings = [
        f"data.folder={remote.folder}",
        "data.hold_out=2",
        f"world.backend={backend}",
        "train.epochs=1",
    ]
    command = [*launcher, TRAIN, "/tmp/job.toml", *flags(remote.folder / "run", *settings)]
    result = remote.finish(remote.start_command(*command))
    assert result.returncode == 0, result.stderr
    assert re.search(f"2 ranks on cpu over {backend}, .* seed 1", result.stderr)


def test_only_the_settings_of_rank_0_count(tmp_path, small):
    own_limit = ["sh", "-c", 'exec "$@" --set train.max_steps=$((1 - RANK))', "sh"]  # 0 would be refused
    result = run(MUSTER, "-np", 2, *own_limit, TRAIN, FASHION, *flags(tmp_path, *small))
    assert result.returncode == 0, result.stderr
    assert steps_with("train/loss", tmp_path) == [1]


def test_a_resume_names_the_keys_that_have_changed_and_fresh_keeps_the_run(tmp_path, small, unbroken):
    output = shutil.copytree(unbroken, tmp_path / "run")
    assert "data.hold_out_seed was 0 and is now 5" in refusal(FASHION, output, *small, "data.hold_out_seed=5")
    log = train(FASHION, output, *small, "train.epochs=4", "handlers.checkpoint.interval_seconds=900")
    assert log.count("epochs was 3 and is now 4") == log.count("train.epochs was 3") == 1
    assert "extending the run" in log
    earlier = outcome(output)
    result = run(TRAIN, FASHION, *flags(output, *small, "train.max_steps=1"), "--fresh")
    assert result.returncode == 0, result.stderr
    assert outcome(output / "previous-1") == earlier
    assert {"best", "test.json", "val.json"} <= {path.name for path in (output / "previous-1").iterdir()}
    assert list((output / "previous-1").glob("events.*"))
    assert steps_with("train/loss", output) == [1]


def test_a_finished_run_without_its_checkpoints_is_not_replaced(tmp_path, small, unbroken):
    output = shutil.copytree(unbroken, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    assert f"a new run would replace {output}/final.safetensors" in refusal(FASHION, output, *small)
    assert "move that file away" in refusal(FASHION, output, *small, "handlers.checkpoint=false")
    assert outcome(output) == outcome(unbroken)


def test_a_doubtful_job_is_warned_of_and_ends_before_it_saves_a_nan(tmp_path, small):
    settings = [
        "transforms.eval=[]",
        "schedule.warm_up=500",
        "optimizer.lr=1e38",
        "handlers.checkpoint.every=1",
    ]
    result = attempt(FASHION, tmp_path, *small, *settings)
    assert result.returncode == 1
    assert "only one of transforms.train and transforms.eval has normalize" in result.stderr
    assert "the warm-up takes 2000 steps and the run only 12" in result.stderr
    assert "the loss is not finite at step 3, so the job ends" in result.stderr
    assert max(path.name for path in (tmp_path / "checkpoints").glob("step-*")) == "step-2"
    assert not (tmp_path / "final.safetensors").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.name=resnet-18", "model.name cannot be 'resnet-18'; did you mean 'resnet18'?"),
        ("handlers.tensorbord=true", "there is no key 'tensorbord' in handlers; did you mean 'tensorboard'?"),
        ("handlers.early_stopping.metric=val/acc", "which nothing records; did you mean 'val/accuracy'?"),
        ('schedule={name="plateau", metric="test/loss"}', "the test set is scored only at the end"),
        (
            "data.hold_out=0",
            "best_models.metric is 'val/accuracy', which nothing records; there is no validation",
        ),
        ("loss=l1; handlers={}; data.ignore_label=0", "data.ignore_label cannot go with the loss l1"),
        ("world.device=gpu", "world.device must be auto, cpu, cuda or cuda:N"),
        ('schedule={name="piecewise_linear", at=[2, 1], factors=[1, 0]}', "schedule is wrong: "),
    ],
)
def test_a_mistake_is_found_before_anything_is_written(tmp_path, setting, message):
    assert message in refusal(FASHION, tmp_path / "run", *setting.split("; "))
    assert not (tmp_path / "run").exists()


def test_three_ranks_name_a_misspelt_table_once(tmp_path):
    text = FASHION.read_text().replace("[optimizer]", "[optimiser]")
    line = text.splitlines().index("[optimiser]") + 1
    log = refusal(write_config(tmp_path, text), tmp_path / "run", ranks=3)
    assert (
        f"(rank 0): {tmp_path}/job.toml:{line}: there is no table 'optimiser'; did you mean 'optimizer'?"
        in log
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('optimizer.groups=[{match="fc3"}]', "has 'fc3', which no parameter matches; did you mean 'fc1'?"),
        (
            'transforms.eval=[{name="resize", size=14}]',
            "model does not fit the first val sample, [1, 14, 14]: ",
        ),
        (
            'optimizer.groups=[{match="fc*", frozen=true}, {match="fc2", lr=1}]',
            "groups[1].match has 'fc2', but earlier groups take all that it matches",
        ),
        ("model.classes=1; loss=binary_cross_entropy", "takes targets from 0 to 1, and these go from 9 to 9"),
        ("model.classes=9", "the data has 10"),
        ("loss=mse", "the model gives [2, 10] for targets of [2]"),
        (f'model={{name="torchscript", file="{FASHION}"}}', "model.file is not what torch.jit.save writes"),
    ],
)
def test_parts_that_do_not_fit_are_found_before_the_first_step(tmp_path, small, setting, message):
    assert message in refusal(FASHION, tmp_path, *small, *setting.split("; "), "handlers.best_models=false")
    assert list(tmp_path.iterdir()) == [tmp_path / "train.log"]


def test_the_cifar_config_on_made_up_files(tmp_path):
    random = np.random.default_rng(0)
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        records = random.integers(256, size=(2, 3073), dtype=np.uint8)
        records[:, 0] %= 10
        records.tofile(tmp_path / f"{name}.bin")
    settings = [
        f"data.folder={tmp_path}",
        "data.hold_out=2",
        "train.max_steps=2",
        "handlers.checkpoint=false",
    ]
    train(CIFAR, tmp_path / "run", *settings)
    lines = metrics(tmp_path / "run")
    assert [line["train/lr"] for line in lines] == pytest.approx([0, 0.1])
    assert "test/accuracy" in lines[-1]


def test_masks_are_relabelled_and_checked(tmp_path):
    mask = Image.fromarray(np.array([[0, 255], [255, 255]], np.uint8))
    mask.save(tmp_path / "a.png")
    (tmp_path / "list").write_text("a.png a.png")
    config = """
        data = { name = "mask_list", train = "list", classes = ["ground", "figure"] }
        batch.global = 1
        model = { name = "mlp", hidden = 2 }
        optimizer = { name = "sgd", lr = 0.1 }
        train.epochs = 1
    """
    job = write_config(tmp_path, config)
    errors = refusal(job, "run", "data.relabel={from=[0, 1], to=[-100, 0]}", cwd=tmp_path)
    assert "a.png has a pixel of 255, but there are 2 classes" in errors
    assert "cannot relabel 255 as 2" in refusal(job, "run", "data.relabel={from=255, to=2}", cwd=tmp_path)


def test_an_image_folder_with_many_metrics_and_handlers(tmp_path):
    for split, colours in (("train", ["blue", "green", "red"]), ("val", ["green", "red"])):
        for colour in colours:
            (tmp_path / split / colour).mkdir(parents=True)
            for number in range(2):
                Image.new("RGB", (9 + number, 8), colour).save(tmp_path / split / colour / f"{number}.png")
    config = """
        data = { name = "image_folder", train = "train", validation = "val" }
        transforms.train = [{ name = "random_resized_crop", size = 4 }]
        transforms.eval = [{ name = "resize", shorter_side = 4 }, { name = "center_crop", size = 4 }]
        batch = { per_rank = 6, max_micro_batch = 4 }
        model = { name = "mlp", hidden = 16 }
        optimizer = { name = "adam", lr = 0.02 }
        schedule = { name = "plateau", metric = "val/f1", patience = 1, factor = 0.5 }
        train = { epochs = 100, precision = "bf16" }
        [metrics]
        train = "accuracy"
        eval = ["f1", "confusion_matrix", { name = "top_k", k = 2, label = "top_2" }]
        [handlers]
        early_stopping = { metric = "val/f1", patience = 8 }
        non_finite_guard = true
        profiler = true
        running_average = true
        throughput = true
        time_limit.total_hours = 1
    """
    train(write_config(tmp_path, config), "run", cwd=tmp_path)
    figures = json.loads((tmp_path / "run" / "val.json").read_text())
    assert figures["confusion_matrix"] == [[0, 0, 0], [0, 2, 0], [0, 0, 2]]
    last = metrics(tmp_path / "run")[-1]
    assert last["epoch"] < 100
    assert last["train/lr"] < 0.02
    assert last["train/accuracy"] == last["val/top_2"] == 1
    assert {"train/loss_average", "train/samples_per_second"} <= last.keys()


def test_a_program_adds_parts_of_its_own(tmp_path, small):
    settings = [*small, 'model={name="row_reader", width=8}', "transforms.train[0]=dim", "train.epochs=1"]
    train(FASHION, tmp_path, *settings, program=BUILD / "bin" / "own_parts")
    assert '{name = "dim", most = 0.3}' in (tmp_path / "effective-config.toml").read_text()
    assert b'"gru.weight_ih_l0":{"data_offsets"' in outcome(tmp_path)[0]


def test_the_reference_names_every_key_and_choice():
    page = (ROOT / "docs" / "muster-train.md").read_text()
    sources = "".join(
        path.read_text() for pattern in ("built_in*.cpp", "recipe*.cpp") for path in TRAINER.glob(pattern)
    )
    names = re.findall(r'(?:\.(?:get|find|require)<[^(]+>\(|\.choice\(|\w\[)"(\w+)"', sources)
    assert len(names) > 100
    assert {name for name in names if not re.search(rf"[`.\[]{name}[`\]]", page)} == set()
