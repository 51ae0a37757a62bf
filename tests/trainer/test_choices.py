"""The built-in names that the shipped configs do not use, a few in each job."""

import json
import math

import numpy as np
import pytest
import torch
from PIL import Image

from examples.fashion import idx_bytes, metrics
from trainer.jobs import train, write_config

JOB = """
batch.global = 4
model = "mlp"
optimizer = { name = "sgd", lr = 0.1 }
train = { epochs = 3, epoch_length = 1 }
metrics.eval = "confusion_matrix"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Four samples, labelled 0, 1, 1 and 1, in each format."""
    folder = tmp_path_factory.mktemp("formats")
    labels = np.array([0, 1, 1, 1])
    pixels = np.random.default_rng(0).integers(256, size=(4, 3072), dtype=np.uint8)
    (folder / "images.idx").write_bytes(idx_bytes(pixels[:, :16].reshape(4, 4, 4)))
    (folder / "labels.idx").write_bytes(idx_bytes(labels))
    for split in ("train", "test"):
        np.column_stack([labels, labels + 50, pixels]).astype(np.uint8).tofile(folder / f"{split}.bin")
    for n, label in enumerate(labels):
        Image.fromarray(pixels[n, :4].reshape(2, 2)).save(folder / f"{n}.png")
        Image.fromarray(np.array([[label, 255], [255, 255]], np.uint8)).save(folder / f"mask{n}.png")
    (folder / "images.txt").write_text("".join(f"{n}.png {label}\n" for n, label in enumerate(labels)))
    (folder / "masks.txt").write_text("".join(f"{n}.png mask{n}.png\n" for n in range(4)))
    (folder / "text.txt").write_text("xabbb")
    np.array([2, *labels], "<u4").tofile(folder / "tokens.bin")
    torch.jit.script(torch.nn.Conv2d(1, 2, 1)).save(folder / "pixels.pt")
    torch.jit.script(torch.nn.Embedding(256, 256)).save(folder / "words.pt")
    write_config(folder, JOB)
    return folder


WORDS = 'model={name="torchscript", file="words.pt", classes_last=true}'
JOBS = {
    "idx": [
        'train="images.idx", train_labels="labels.idx", test="images.idx", test_labels="labels.idx"',
        *("model.classes=1", "loss=binary_cross_entropy", "schedule=cosine"),
    ],
    "cifar100": [
        'folder=".", coarse=true',
        *("optimizer.name=lars", 'schedule={name="multi_step", milestones=2, factor=0.5}'),
    ],
    "image_list": [
        'train="images.txt", test="images.txt", channels=1',
        *("model.classes=1", "loss=l1", 'schedule={name="piecewise_linear", at=[0, 2], factors=[0.5, 1]}'),
    ],
    "mask_list": [
        'train="masks.txt", test="masks.txt", channels=1, ignore_label=255, classes=["a", "b"]',
        'model={name="torchscript", file="pixels.pt"}',
    ],
    "text": ['train="text.txt", test="text.txt", context=2', WORDS, "loss.label_smoothing=0.1"],
    "tokens": [
        'train="tokens.bin", test="tokens.bin", context=2, token_bytes=4',
        WORDS,
        "train.precision=fp16",
    ],
}
FACTORS = {"idx": [1, 0.75, 0.25], "cifar100": [1, 1, 0.5], "image_list": [0.5, 0.75, 1]}


@pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning")
@pytest.mark.parametrize("name", JOBS)
def test_every_target_is_scored_once_at_the_scheduled_rates(tmp_path, folder, name):
    keys, *settings = JOBS[name]
    train("job.toml", tmp_path, f'data={{name="{name}", {keys}}}', *settings, cwd=folder)
    lines = metrics(tmp_path)
    assert [line["train/lr"] / 0.1 for line in lines] == pytest.approx(FACTORS.get(name, [1, 1, 1]))
    assert all(math.isfinite(line["train/loss"]) for line in lines)
    targets = [sum(row) for row in json.loads((tmp_path / "test.json").read_text())["confusion_matrix"]]
    first = ord("a") if name == "text" else 0
    assert (targets[first : first + 2], sum(targets)) == ([1, 3], 4)


def test_a_binary_job_gets_the_recall_of_class_1_and_a_rule_scales_its_rate(tmp_path, folder):
    keys, *settings = JOBS["idx"]
    settings += [
        'metrics.eval=["confusion_matrix", "recall", {name="recall", average="macro", label="macro"}]',
        'batch={global=4, reference=1, rule="square_root", warm_up_epochs=0}',
    ]
    train("job.toml", tmp_path, f'data={{name="idx", {keys}}}', *settings, cwd=folder)
    figures = json.loads((tmp_path / "test.json").read_text())
    (zeros, _), (_, ones) = figures["confusion_matrix"]
    assert (figures["recall"], figures["macro"]) == pytest.approx((ones / 3, (zeros + ones / 3) / 2))
    assert figures["recall"] != figures["macro"]
    assert metrics(tmp_path)[0]["train/lr"] == pytest.approx(0.2)
