"""Muster's metrics against scikit-learn's, and its schedules and weight average against PyTorch's."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn import metrics
from torch.optim import lr_scheduler, swa_utils

from harness import BUILD, MUSTER, run

CLASSES = 7


@pytest.fixture(scope="module")
def given():
    """Class 4 is never a target, class 5 never a prediction, and class 6 neither."""
    random = torch.Generator().manual_seed(1)
    targets = torch.tensor([0, 1, 2, 3, 5])[torch.randint(5, (203,), generator=random)]
    scores = torch.randn(203, CLASSES, generator=random, dtype=torch.double)
    scores += torch.nn.functional.one_hot(targets, CLASSES)
    scores[:, 5:] -= 100
    losses = 1 + 1 / torch.arange(1, 61) + 0.05 * torch.rand(60, generator=random, dtype=torch.double)
    return {"scores": scores, "targets": targets, "losses": losses}


@pytest.fixture(scope="module")
def figures(given, tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    save_file(given, folder / "in")
    job = run(MUSTER, "-np", 3, BUILD / "tests/bin/engine_figures", folder / "in", folder / "out")
    assert job.returncode == 0, job.stderr
    return {name: tensor.numpy() for name, tensor in load_file(folder / "out").items()}


def test_metrics_are_scikit_learns(given, figures):
    targets, scores = given["targets"].numpy(), given["scores"].numpy()
    guesses, labels = scores.argmax(1), range(CLASSES)
    expected = {
        "accuracy": metrics.accuracy_score(targets, guesses),
        "top3": metrics.top_k_accuracy_score(targets, scores, k=3, labels=labels),
        "confusion": metrics.confusion_matrix(targets, guesses, labels=labels),
    }
    for average in ("macro", "weighted", "micro", None):
        three = metrics.precision_recall_fscore_support(
            targets, guesses, average=average, labels=None if average else labels, zero_division=0
        )
        expected |= {f"{name}.{average}": three[i] for i, name in enumerate(("precision", "recall", "f1"))}
    for name, figure in expected.items():
        np.testing.assert_allclose(figures[name], figure, rtol=1e-12, err_msg=name)


def cosine(optimizer):
    parts = [
        lr_scheduler.LinearLR(optimizer, start_factor=0.2, total_iters=5),
        lr_scheduler.CosineAnnealingLR(optimizer, T_max=55, eta_min=0.05),
    ]
    return lr_scheduler.SequentialLR(optimizer, parts, milestones=[5])


def multi_step(optimizer):
    return lr_scheduler.MultiStepLR(optimizer, [10, 30], 0.3)


def plateau(optimizer):
    return lr_scheduler.ReduceLROnPlateau(
        optimizer, factor=0.7, patience=2, threshold=0.01, cooldown=1, min_lr=0.05
    )


@pytest.mark.parametrize("make", [cosine, multi_step, plateau])
def test_schedules_are_pytorchs(given, figures, make):
    optimizer = torch.optim.SGD([torch.ones(1)], lr=0.5)
    scheduler, rates = make(optimizer), []
    for loss in given["losses"].tolist():
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step(*[loss] if make is plateau else [])
    assert len(set(rates)) > 2
    np.testing.assert_allclose(figures[make.__name__], rates, rtol=1e-12)


def test_the_weight_average_is_pytorchs(given, figures):
    model = torch.nn.ParameterList([torch.zeros(CLASSES, dtype=torch.double)])
    average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.9))
    for weights in given["scores"]:
        model[0].data.copy_(weights)
        average.update_parameters(model)
    np.testing.assert_allclose(figures["average"], average.module[0].detach(), rtol=1e-12)
