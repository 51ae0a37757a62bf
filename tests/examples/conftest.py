import pytest

from examples.fashion import write_subset


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """The first real images. With 65, the last batch of 16 leaves two of three ranks empty."""
    folder = tmp_path_factory.mktemp("data")
    write_subset(folder, train=65, test=50)
    return folder
