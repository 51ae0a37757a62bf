import pytest

from examples.fashion import write_subset


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """The first real images: 65 to train on, so that batches of 16 end in one that leaves two of three ranks empty."""
    folder = tmp_path_factory.mktemp("data")
    write_subset(folder, train=65, test=50)
    return folder
