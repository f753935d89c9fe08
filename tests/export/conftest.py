import pytest

import rlcd
from tests import toy


@pytest.fixture(scope="session")
def opened(base, tmp_path_factory):
    """The folder of a tiny model that has learned the toy task through the open read-out."""
    folder = tmp_path_factory.mktemp("open")
    settings = toy.QUICK | {"readout": "open", "epochs": 3, "learning_rate": 5e-3, "holdout": 0.2}
    settings |= {"disturb_share": 0, "device": "cpu", "hint_weight": 0, "kl_share": 0}
    rlcd.train(toy.write(folder, toy.records(200)), base=base(), out=folder / "toy", **settings)
    return folder / "toy"
