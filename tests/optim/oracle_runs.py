"""The runs of test_oracle.py in PyTorch, on ranks that `muster` has started. oracle_runs.cpp repeats them."""

import contextlib
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import cross_entropy

STEPS = 20


def network(batch_norm, dtype):
    torch.manual_seed(1)
    return nn.Sequential(
        nn.Linear(16, 128, bias=False),
        nn.Unflatten(1, (8, 4, 4)),
        nn.BatchNorm2d(8) if batch_norm else nn.Identity(),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(128, 32, bias=False),
        nn.BatchNorm1d(32) if batch_norm else nn.Identity(),
        nn.Tanh(),
        nn.Linear(32, 5),
    ).to(dtype)


def optimizer_for(model, kind):
    groups = [
        {"params": [tensor for tensor in model.parameters() if tensor.dim() > 1]},
        {"params": [tensor for tensor in model.parameters() if tensor.dim() == 1], "weight_decay": 0},
    ]
    if kind == "sgd":
        return torch.optim.SGD(groups, lr=0.05, momentum=0.9, nesterov=True, weight_decay=0.01)
    return torch.optim.AdamW(groups, lr=0.003, weight_decay=0.1)


def on_all_ranks(data, labels, kind, accumulation=1, clip=None, autocast=None):
    model = nn.parallel.DistributedDataParallel(network(False, data.dtype))
    optimizer = optimizer_for(model, kind)
    scaler = torch.amp.GradScaler("cpu", 2**22, growth_interval=3, enabled=autocast == torch.float16)
    batches = zip(data.split(12), labels.split(12), strict=True)
    losses, scales = torch.zeros(STEPS, dtype=torch.double), []
    for step in range(STEPS):
        optimizer.zero_grad()
        for index in range(accumulation):
            inputs, targets = (whole.chunk(dist.get_world_size())[dist.get_rank()] for whole in next(batches))
            with model.no_sync() if index + 1 < accumulation else contextlib.nullcontext():
                with torch.autocast("cpu", autocast, enabled=autocast is not None):
                    loss = cross_entropy(model(inputs), targets) / accumulation
                scaler.scale(loss).backward()
            losses[step] += loss.item() / dist.get_world_size()
        scaler.unscale_(optimizer)
        if clip:
            assert nn.utils.clip_grad_norm_(model.parameters(), clip) > clip
        scales.append(scaler.get_scale())
        scaler.step(optimizer)
        scaler.update()
    dist.all_reduce(losses)
    result = {**model.module.state_dict(), "train/loss": losses}
    if scaler.is_enabled():
        result["train/loss_scale"] = torch.tensor(scales, dtype=torch.double)
    return result


def on_the_whole_batch(data, labels):
    model = network(True, data.dtype)
    optimizer = optimizer_for(model, "sgd")
    losses = []
    for inputs, targets in zip(data.split(13)[:STEPS], labels.split(13), strict=False):
        optimizer.zero_grad()
        loss = cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return {**model.state_dict(), "train/loss": torch.tensor(losses, dtype=torch.double)}


def main(folder):
    dist.init_process_group("gloo")
    torch.manual_seed(2)
    data = torch.randn(STEPS * 36, 16)
    labels = data[:, :5].argmax(1)
    files = {"start": {**network(True, torch.float).state_dict(), "data": data, "labels": labels}}
    for name, dtype in [("float", torch.float), ("double", torch.double)]:
        for kind in ("sgd", "adamw"):
            files[f"{name}-{kind}-plain"] = on_all_ranks(data.to(dtype), labels, kind)
            files[f"{name}-{kind}-accumulated"] = on_all_ranks(data.to(dtype), labels, kind, 3, clip=0.25)
        files[f"{name}-sgd-batch_norm"] = on_the_whole_batch(data.to(dtype), labels)
    files["float-sgd-bf16"] = on_all_ranks(data, labels, "sgd", autocast=torch.bfloat16)
    files["float-adamw-fp16"] = on_all_ranks(data, labels, "adamw", autocast=torch.float16)
    if dist.get_rank() == 0:
        for name, tensors in files.items():
            save_file(tensors, folder / f"{name}.safetensors")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    # PyTorch's process group can outlive its destruction, and its threads may abort an interpreter that is
    # shutting down.
    os._exit(0)
