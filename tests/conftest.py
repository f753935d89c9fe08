from functools import cache
from pathlib import Path

import pytest
import torch

from tests import tiny


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA or ROCm device")


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """Gives the folder of a tiny untrained base of a family."""
    return cache(lambda family="qwen3": tiny.save(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(params=tiny.FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent
