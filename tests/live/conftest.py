import pytest
import torch


@pytest.fixture(autouse=True, scope="package")
def one_thread():
    """On tensors this small, threads only wait for one another, and for long on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
