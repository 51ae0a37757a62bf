"""A model that PyTorch saved as TorchScript, trained on three ranks and by PyTorch in one process."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from harness import BUILD, MUSTER, run


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_scripted_model_with_sync_batch_norm_matches_one_process(tmp_path):
    torch.manual_seed(0)
    block = [nn.Conv2d(2, 2, 3, padding=1), nn.Tanh(), nn.BatchNorm2d(2), nn.ReLU(), nn.InstanceNorm2d(2)]
    model = nn.Sequential(nn.Sequential(*block), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(32, 3)).double()
    # Enough steps for TorchScript to have optimised the graph; the last leaves a rank with no sample.
    data, target = torch.randn(58, 2, 4, 4, dtype=torch.double), torch.arange(58) % 3
    torch.jit.script(model).save(tmp_path / "model.pt")
    save_file({"data": data, "target": target}, tmp_path / "samples.safetensors")

    job = run(MUSTER, "-np", 3, BUILD / "tests" / "bin" / "train_script", tmp_path, timeout=120)
    assert job.returncode == 0, job.stderr

    for _ in range(3):
        model(data)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for inputs, labels in zip(data.split(7), target.split(7), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    expected = model.state_dict() | {"logits": model.eval()(data)}
    torch.testing.assert_close(
        load_file(tmp_path / "result.safetensors"), dict(expected), rtol=1e-9, atol=1e-11
    )
