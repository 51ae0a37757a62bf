import pytest

from examples.fashion import write_subset


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Settings for the Fashion-MNIST config: three epochs of four steps, whose last has one sample."""
    folder = tmp_path_factory.mktemp("data")
    write_subset(folder, train=70, test=30)
    return [
        f"data.folder={folder}",
        "data.hold_out=21",
        "batch.global=16",
        "train.epochs=3",
        "optimizer.lr=0.02",
    ]
